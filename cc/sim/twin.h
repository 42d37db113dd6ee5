#ifndef GRADWIRE_CC_SIM_TWIN_H_
#define GRADWIRE_CC_SIM_TWIN_H_

#include <string>

#include "absl/status/status.h"
#include "cc/sim/history.h"
#include "cc/sim/scenario.h"
#include "cc/sim/trainer.h"

namespace gradwire::sim {

// The oracle for synchronous jobs whose arithmetic no ledger can follow, as with Adam and lossy
// codecs. It runs the job's twin, which has no faults and a perfect network. After each step every
// worker must have the bits that its twin had, however often it has gone back to a checkpoint.

// Returns a gradient that depends on the weights, the rank and the step, and on nothing else.
Values TwinGradient(const Call& step);

// Returns the first difference between `history` and that of `twin`.
absl::Status CheckAgainstTwin(const History& history, const History& twin);

// For a job that has lost workers, and so has other weights than its twin. Wherever the twin's
// workers all have the same bits, those of `history` must have the same as each other.
absl::Status CheckAgreement(const History& history, const History& twin);

// Returns the same job with nothing wrong. An automatic one is given its `choice` or, with none,
// takes all its steps alone.
Scenario TwinOf(Scenario scenario, const std::string& choice = "");

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_TWIN_H_
