#ifndef GRADWIRE_CC_SIM_HISTORY_H_
#define GRADWIRE_CC_SIM_HISTORY_H_

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cc/sim/trainer.h"
#include "proto/view.pb.h"

namespace gradwire::sim {

// One call that a worker's program made, as that program saw it.
struct Call {
  enum class Kind : uint8_t { kResume, kStep, kGather, kSave, kFinish, kStop, kClose };
  // A step that had to join the job again was dropped, and may or may not have been applied.
  enum class Outcome : uint8_t { kUnderWay, kDone, kSkipped, kRejoined, kFailed, kKilled };

  // Whether it returned OK, to a live process.
  bool Succeeded() const {
    return outcome == Outcome::kDone || outcome == Outcome::kSkipped ||
           outcome == Outcome::kRejoined;
  }

  Kind kind = Kind::kResume;
  int rank = 0;
  // Counts the times that all the workers were started, from 0.
  int launch = 0;
  // Counts the processes of all the workers, from 0.
  int life = 0;
  absl::Time start;
  absl::Time end = absl::InfiniteFuture();
  Outcome outcome = Outcome::kUnderWay;
  absl::Status status;

  // The worker's steps, with the skipped ones, and its weights, when it began and when it had
  // succeeded. Stop and closing have neither.
  int step_before = 0;
  int step_after = 0;
  Values before;
  Values after;
  // What an automatic compression had chosen by then, if anything.
  std::string choice;

  // For a step: a number that no other has, from 0, and whether its gradient held a NaN.
  int ticket = -1;
  bool poisoned = false;
  // For a gathering.
  std::map<int, std::string> gathered;
};

// All that the oracles are told of a run. They see only what a user could.
struct History {
  // In the order in which they began.
  std::deque<Call> calls;
  int tickets = 0;
  // When each fault struck.
  std::vector<absl::Time> strikes;
  // With two copies: the witness's view as the first launch ended.
  proto::View view;
  // Whether some thread never ended.
  bool hung = false;
};

// As in "step 3 (ticket 9) of worker 1, begun at 0.250000".
std::string Describe(const Call& call);

// Returns the error of an oracle that has found `problem` with `call`.
absl::Status Violation(const Call& call, const std::string& problem);

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_HISTORY_H_
