#include "cc/sim/simulation.h"

#include "cc/base/errors.h"
#include "cc/sim/ledger.h"
#include "cc/sim/promises.h"
#include "cc/sim/stage.h"
#include "cc/sim/trace.h"
#include "cc/sim/twin.h"

namespace gradwire::sim {
namespace {

absl::Status CheckByTwin(const Scenario& scenario, const History& history) {
  const Scenario calm = TwinOf(scenario);
  Trace trace;
  const History twin = Play(calm, trace);
  const absl::Status status = Annotate("with no faults", CheckPromises(calm, twin));
  return status.ok() ? CheckAgainstTwin(history, twin) : status;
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
