#ifndef GRADWIRE_CC_SIM_LEDGER_H_
#define GRADWIRE_CC_SIM_LEDGER_H_

#include "absl/status/status.h"
#include "cc/sim/history.h"
#include "cc/sim/scenario.h"
#include "cc/sim/trainer.h"

namespace gradwire::sim {

// The oracle that makes the weights a ledger. Each step of each worker has a ticket, and its
// gradient is zero except at that ticket's place in every tensor. Under SGD at the rate 1, each
// tensor then shows which pushes its shard has applied, and how often. It checks that:
//
//   - no push is applied twice, before it was made, or after its step was skipped;
//   - a synchronous step applies the same pushes on all shards and for all workers: its own, and at
//     most one of each other worker, all made from the same weights and given equal shares;
//   - with staleness, a worker sees its own pushes, and is never too far ahead of another's;
//   - workers that finish together agree, and have every push whose step succeeded, unless the job
//     may have gone back to a checkpoint;
//   - what Stop, SaveCheckpoint or Finish has saved is still there after a restart.

Values LedgerGradient(const Recipe& recipe, const Call& step);

// Returns the first of those that does not hold.
absl::Status CheckLedger(const Scenario& scenario, const History& history);

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_LEDGER_H_
