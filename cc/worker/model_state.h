#ifndef GRADWIRE_CC_WORKER_MODEL_STATE_H_
#define GRADWIRE_CC_WORKER_MODEL_STATE_H_

// Moves a model and its optimizer's state into and out of a Checkpoint.

#include <ATen/core/Tensor.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/server/push.h"
#include "cc/worker/local_pair.h"
#include "cc/worker/run_options.h"
#include "cc/worker/step_boundary.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {

// A parameter, frozen or not, or a buffer.
struct ModelTensor {
  std::string name;
  // The first is saved, and all are restored.
  std::vector<at::Tensor> replicas;
  // Unset if it can never train.
  std::optional<ParameterId> id;
  // Whether the forward pass changes it. In Java such a tensor has an id too.
  bool is_buffer = false;
};

using ModelSpan = absl::Span<const ModelTensor>;

// The names of the tensors that do not train and are not finite. Before any step,
// as with an attention mask, that is meant.
std::set<std::string> NotFiniteAlready(ModelSpan model);

// Fills in the optimizer and the parts of `checkpoint`, with the live tensors.
void CaptureModel(ModelSpan model, const LocalPair& pair, const StepBoundary& boundary,
                  Checkpoint& checkpoint);

// Gives the model and the shard their values from `checkpoint`. Returns
// FailedPrecondition, naming the differences, and changes nothing, if it was made
// for another model or, unless that is allowed, another optimizer; or if it is
// `too_late`, because a forward pass has run.
absl::Status ResumeModel(const Checkpoint& checkpoint, ModelSpan model, const LocalPair& pair,
                         const CheckpointOptions& options, bool too_late);

// What a run is told that resumes from this state through a Flattener.
std::string FlattenedWarning(const proto::RunState& run);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_MODEL_STATE_H_
