#include "cc/sim/twin.h"

#include <cstring>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/sim/dice.h"

namespace gradwire::sim {
namespace {

// A worker's place in its run: its rank, its step and whether it has finished.
std::tuple<int, int, bool> PlaceAfter(const Call& call) {
  return {call.rank, call.step_after, call.kind == Call::Kind::kFinish};
}

}  // namespace

Values TwinGradient(const Call& step) {
  Dice dice(uint64_t{1000} * step.step_before + step.rank);
  Values gradient = step.before;
  for (float& each : gradient) each -= static_cast<float>(dice.Between(-1000, 1000)) / 999;
  return gradient;
}

absl::Status CheckAgainstTwin(const History& history, const History& twin) {
  std::map<std::tuple<int, int, bool>, const Values*> expected;
  for (const Call& each : twin.calls) {
    if (!each.after.empty()) expected[PlaceAfter(each)] = &each.after;
  }
  for (const Call& each : history.calls) {
    if (each.after.empty()) continue;
    const auto found = expected.find(PlaceAfter(each));
    if (found == expected.end())
      return Violation(each, absl::StrCat("with no faults it is never at step ", each.step_after));
    if (std::memcmp(each.after.data(), found->second->data(), each.after.size() * sizeof(float)) !=
        0)
      return Violation(each, "its weights are not those of the same job with no faults");
  }
  return absl::OkStatus();
}

absl::Status CheckAgreement(const History& history, const History& twin) {
  // By the step, and whether it is the end.
  std::map<std::pair<int, bool>, std::set<Values>> of_twin;
  std::map<std::pair<int, bool>, const Call*> first;
  const auto place = [](const Call& call) {
    return call.kind == Call::Kind::kFinish ? std::pair(0, true)
                                            : std::pair(call.step_after, false);
  };
  const auto counts = [](const Call& call) {
    return call.launch == 0 && call.outcome == Call::Outcome::kDone &&
           (call.kind == Call::Kind::kStep || call.kind == Call::Kind::kFinish);
  };
  for (const Call& each : twin.calls) {
    if (counts(each)) of_twin[place(each)].insert(each.after);
  }
  for (const Call& each : history.calls) {
    if (!counts(each) || of_twin[place(each)].size() != 1) continue;
    const Call& other = *first.emplace(place(each), &each).first->second;
    if (std::memcmp(each.after.data(), other.after.data(), each.after.size() * sizeof(float)) != 0)
      return Violation(each, absl::StrCat("it does not agree with ", Describe(other)));
  }
  return absl::OkStatus();
}

Scenario TwinOf(Scenario scenario, const std::string& choice) {
  if (scenario.recipe.compression == "auto")
    scenario.recipe.compression = choice.empty() ? "every=1; alone=1000" : choice;
  scenario.weather = {};
  scenario.cluster.copies = 1;
  scenario.faults.clear();
  scenario.promise = Scenario::Promise::kUnharmed;
  scenario.compute_time = absl::ZeroDuration();
  // Saving must change no bit either.
  scenario.recipe.checkpoint_every.reset();
  scenario.save_after = 0;
  return scenario;
}

}  // namespace gradwire::sim
