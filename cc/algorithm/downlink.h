#ifndef GRADWIRE_CC_ALGORITHM_DOWNLINK_H_
#define GRADWIRE_CC_ALGORITHM_DOWNLINK_H_

// What a shard sends back for a parameter: its weights, their compressed change or, under a model
// downlink (MCM; Philippenko and Dieuleveut, 2021), their compressed difference from what the
// workers know. ParameterWorkerEnd is the other end of each.

#include "absl/functional/function_ref.h"
#include "cc/algorithm/shard_end.h"
#include "cc/plan/plan.h"
#include "cc/tensor/reals.h"

namespace gradwire {

// Has `update` change a part's weights in place, and sets the downlink that tells the workers.
void UpdateAndSend(const Plan& plan, const Commitment& commitment, PartState& state,
                   absl::FunctionRef<void(Reals weights)> update);

// Call it once the workers are to have the weights themselves.
void ForgetKnown(PartState& state);

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_DOWNLINK_H_
