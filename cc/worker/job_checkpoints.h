#ifndef GRADWIRE_CC_WORKER_JOB_CHECKPOINTS_H_
#define GRADWIRE_CC_WORKER_JOB_CHECKPOINTS_H_

// The checkpoints that the workers of a job write and read together, in a folder that they share.
// Every worker makes the same calls in the same order, with its Exchange bound to the model.

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/client/client.h"
#include "cc/client/exchange.h"
#include "cc/local/model_tensor.h"
#include "cc/worker/training.h"
#include "proto/checkpoint.pb.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Takes this worker's parts, and starts to write them, as Training::StartWriting does. `unshared`
// is what its program has written to the weights and the shards do not have.
absl::Status SaveJob(Training& training, const std::shared_ptr<Client>& shared_client,
                     Exchange& exchange, ModelSpan model, proto::RunState state,
                     const proto::Writes& unshared = {});

enum class Restored : uint8_t {
  kNothing,
  // This worker has the model, and its Local the optimizer's state, as if it had trained alone.
  kFlattened,
  // This worker has given the shards its share of their state.
  kExactly,
};

// Restores the newest checkpoint that is good for all, if there is any, and moves `training` there.
// `present` are the workers that the job has started with.
absl::StatusOr<Restored> RestoreJob(Training& training, Exchange& exchange,
                                    absl::Span<const proto::Contribution> present, ModelSpan model,
                                    bool too_late);

// The error of a job that has lost a worker whose weights or state the shards still needed.
absl::Status LostAtStart(uint32_t rank);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_JOB_CHECKPOINTS_H_
