#include "cc/sim/simulation.h"

#include <map>
#include <string>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/sim/ledger.h"
#include "cc/sim/promises.h"
#include "cc/sim/stage.h"
#include "cc/sim/trace.h"
#include "cc/sim/twin.h"

namespace gradwire::sim {
namespace {

// A job that starts again may choose otherwise, so each choice has a twin of its own.
absl::Status CheckByTwin(const Scenario& scenario, const History& history) {
  std::map<std::string, History> by_choice;
  for (const Call& each : history.calls) by_choice[each.choice].calls.push_back(each);
  for (const auto& [choice, calls] : by_choice) {
    const Scenario calm = TwinOf(scenario, choice);
    Trace trace;
    const History twin = Play(calm, trace);
    GRADWIRE_RETURN_IF_ERROR(Annotate("with no faults", CheckPromises(calm, twin)));
    GRADWIRE_RETURN_IF_ERROR(scenario.oracle == Scenario::Oracle::kTwin
                                 ? CheckAgainstTwin(calls, twin)
                                 : CheckAgreement(calls, twin));
  }
  return absl::OkStatus();
}

}  // namespace

Result Simulate(const Scenario& scenario, std::ostream* trace) {
  Trace events(trace);
  Result result{absl::OkStatus(), 0, Play(scenario, events)};
  result.digest = events.digest();
  result.verdict = scenario.oracle == Scenario::Oracle::kLedger
                       ? CheckLedger(scenario, result.history)
                       : CheckByTwin(scenario, result.history);
  result.verdict.Update(CheckPromises(scenario, result.history));
  return result;
}

}  // namespace gradwire::sim
