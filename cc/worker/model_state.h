#ifndef GRADWIRE_CC_WORKER_MODEL_STATE_H_
#define GRADWIRE_CC_WORKER_MODEL_STATE_H_

// Moves a model and its optimizer's state into and out of a Checkpoint.

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/server/push.h"
#include "cc/worker/local_pair.h"
#include "cc/worker/step_boundary.h"

namespace gradwire {

// A parameter, frozen or not, or a buffer.
struct ModelTensor {
  std::string name;
  // The first is saved, and all are restored.
  std::vector<at::Tensor> replicas;
  // Unset for a buffer.
  std::optional<ParameterId> id;
};

using ModelSpan = absl::Span<const ModelTensor>;

// Fills in the optimizer and the parts of `checkpoint`, with the live tensors.
void CaptureModel(ModelSpan model, const LocalPair& pair, const StepBoundary& boundary,
                  Checkpoint& checkpoint);

// Gives the model and the shard their values from `checkpoint`. Returns
// FailedPrecondition, naming the differences, and changes nothing, if it was
// made for another model or, unless that is allowed, another optimizer.
absl::Status RestoreModel(const Checkpoint& checkpoint, ModelSpan model, const LocalPair& pair,
                          bool allow_optimizer_change);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_MODEL_STATE_H_
