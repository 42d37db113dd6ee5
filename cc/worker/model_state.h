#ifndef GRADWIRE_CC_WORKER_MODEL_STATE_H_
#define GRADWIRE_CC_WORKER_MODEL_STATE_H_

// Moves a model and its optimizer's state into and out of a Checkpoint.

#include <set>
#include <string>

#include "absl/status/status.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/client/exchange.h"
#include "cc/local/fused_shard.h"
#include "cc/local/model_tensor.h"
#include "cc/local/step_boundary.h"
#include "cc/tensor/tensor_map.h"
#include "cc/worker/run_options.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {

// Returns InvalidArgument, with its name, for a tensor that no checkpoint or job can hold.
absl::Status CheckStorable(ModelSpan model);

// The names of the frozen parameters that are not finite. Before any step, as with
// an attention mask, that is meant.
std::set<std::string> NotFiniteAlready(ModelSpan model);

// Whether a backward pass has left anything but zeros.
bool AnyHasGradient(ModelSpan model);

// Fills in the optimizer and the parts of `checkpoint`, with the live tensors, and
// adds the buffers that are meant not to be finite.
void CaptureModel(ModelSpan model, FusedShard& shard, const StepBoundary& boundary,
                  Checkpoint& checkpoint);

// Gives the model and the shard their values from `checkpoint`. Returns
// FailedPrecondition, naming the differences, and changes nothing, if it was made
// for another model or, unless that is allowed, another optimizer; or if it is
// `too_late`, because a forward pass has run.
absl::Status ResumeModel(const Checkpoint& checkpoint, ModelSpan model, FusedShard& shard,
                         const CheckpointOptions& options, bool too_late);

// What a run is told that resumes from this state through a Flattener.
std::string FlattenedWarning(const proto::RunState& run);

// These two do the same for a worker's end of an exchange, which must be bound to `model`.
// Returns the states as TENSOR/STATE. CaptureModel must have filled in `checkpoint`.
TensorMap CaptureExchange(Exchange& exchange, ModelSpan model, const Checkpoint& checkpoint);

// Call it once the model has the checkpoint's values. With no `states`, they start again.
absl::Status RestoreExchange(Exchange& exchange, ModelSpan model, const TensorMap& states);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_MODEL_STATE_H_
