#ifndef GRADWIRE_CC_WORKER_LATE_PARAMETERS_H_
#define GRADWIRE_CC_WORKER_LATE_PARAMETERS_H_

#include "absl/status/status.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/local/fused_shard.h"
#include "cc/local/model_tensor.h"
#include "cc/worker/run_options.h"

namespace gradwire {

// What a checkpoint has for parameters that a Java block uses but does not list. They show
// themselves only in a forward pass, after the resume. Not safe for concurrent use.
class LateParameters {
 public:
  // How their names begin; see dev.gradwire.internal.model.ParameterTable.
  static constexpr const char* kPrefix = "unlisted:";

  // Takes those out of `checkpoint` that the model does not have yet.
  void TakeFrom(Checkpoint& checkpoint, ModelSpan model);

  // Restores this one, if it is among them. It fails as ResumeModel does.
  absl::Status Claim(const ModelTensor& tensor, FusedShard& shard,
                     const CheckpointOptions& options);

  // Passes on those that have not been claimed.
  void AddTo(Checkpoint& checkpoint) const;

 private:
  Checkpoint waiting_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_LATE_PARAMETERS_H_
