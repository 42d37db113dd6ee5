#include "cc/sim/promises.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "cc/base/status_macros.h"

namespace gradwire::sim {
namespace {

using Kind = Call::Kind;
using Outcome = Call::Outcome;
using Promise = Scenario::Promise;

// What holds for this call. The second launch has no faults.
Promise PromiseTo(const Call& call, const Scenario& scenario, const History& history) {
  if (call.launch > 0 || history.strikes.empty()) return Promise::kUnharmed;
  // With two copies, either end of a cut link may be the one that is dropped.
  const bool struck = scenario.cluster.copies > 1
                          ? scenario.Strikes(call.rank)
                          : WorkerHost(call.rank) == scenario.faults[0].host;
  return struck && scenario.promise != Promise::kUnharmed ? Promise::kNoMore : scenario.promise;
}

absl::Status CheckAnswer(const Call& call, const Scenario& scenario, Promise promise) {
  if (call.outcome == Outcome::kSkipped && call.step_after != scenario.nan_step)
    return Violation(call, "it was skipped, though no worker had a NaN");
  if (call.kind == Kind::kStep && call.outcome != Outcome::kRejoined &&
      call.step_after != call.step_before + 1)
    return Violation(call, absl::StrCat("it ended at step ", call.step_after));
  if (call.kind != Kind::kGather) return absl::OkStatus();
  const bool may_be_replayed = scenario.cluster.copies > 1 && promise == Promise::kNoMore;
  for (int rank = 0; rank < scenario.cluster.workers; ++rank) {
    const auto found = call.gathered.find(rank);
    if (found != call.gathered.end()
            ? found->second != WorkerHost(rank)
            : (rank == call.rank && !may_be_replayed) || promise == Promise::kUnharmed)
      return Violation(call, absl::StrCat("it lacks the value of worker ", rank));
  }
  return absl::OkStatus();
}

absl::Status CheckUndisturbed(const Call& call, const Scenario& scenario, Promise promise) {
  if (call.outcome == Outcome::kRejoined) return Violation(call, "the job gave its worker up");
  // No later checkpoint makes up for the last one, so Finish must tell of its loss.
  const bool excused =
      promise == Promise::kOthersGoOn && scenario.cluster.copies == 1 &&
      call.kind == Kind::kFinish &&
      absl::StrContains(call.status.message(), "the last checkpoint was not saved");
  if (call.outcome != Outcome::kFailed || excused) return absl::OkStatus();
  return Violation(call, absl::StrCat("it failed with ", call.status.ToString()));
}

// Worker 0 goes once it has sent each worker the job's end. To one for which that message is lost,
// or goes to a repeat of its request that nobody waits for, its going is a second fault.
absl::Time LastFaultFor(const Call& call, const Scenario& scenario, const History& history) {
  absl::Time last = history.strikes[0];
  if (!scenario.cluster.servers.empty() || scenario.weather.loss + scenario.weather.repeat == 0 ||
      !absl::IsUnavailable(call.status))
    return last;
  for (const Call& each : history.calls) {
    if (each.kind == Kind::kClose && each.rank == 0 && each.outcome == Outcome::kDone &&
        each.end < call.end)
      last = std::max(last, each.end);
  }
  return last;
}

absl::Status CheckInTime(const Call& call, const Scenario& scenario, absl::Time strike) {
  // A program that is told to throw first computes a gradient, and it saves before it goes.
  const Fault::Kind kind = scenario.faults[0].kind;
  absl::Duration longest = scenario.cluster.timeout;
  if (kind == Fault::Kind::kThrow || kind == Fault::Kind::kStop) longest *= 2;
  if (call.kind == Kind::kResume) longest += scenario.cluster.start_timeout;
  if (call.end <= std::max(call.start, strike) + longest) return absl::OkStatus();
  return Violation(call, absl::StrCat("it returned only ", absl::FormatDuration(call.end - strike),
                                      " after the fault"));
}

}  // namespace

absl::Status CheckPromises(const Scenario& scenario, const History& history) {
  if (history.hung) {
    const auto longest = absl::c_max_element(history.calls, [](const Call& a, const Call& b) {
      return a.end - a.start < b.end - b.start;
    });
    return Violation(*longest, "the job hung, and this was its longest call");
  }
  for (const Call& call : history.calls) {
    if (call.outcome == Outcome::kKilled) continue;
    const Promise promise = PromiseTo(call, scenario, history);
    if (call.Succeeded()) GRADWIRE_RETURN_IF_ERROR(CheckAnswer(call, scenario, promise));
    if (promise == Promise::kUnharmed || promise == Promise::kOthersGoOn)
      GRADWIRE_RETURN_IF_ERROR(CheckUndisturbed(call, scenario, promise));
    if (promise == Promise::kAllHear)
      GRADWIRE_RETURN_IF_ERROR(CheckInTime(call, scenario, LastFaultFor(call, scenario, history)));
  }
  return absl::OkStatus();
}

}  // namespace gradwire::sim
