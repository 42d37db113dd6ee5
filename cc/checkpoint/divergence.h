#ifndef GRADWIRE_CC_CHECKPOINT_DIVERGENCE_H_
#define GRADWIRE_CC_CHECKPOINT_DIVERGENCE_H_

// A checkpoint of a run that has diverged would push the good ones out of its folder.

#include <ATen/core/Tensor.h>

#include <string>

#include "absl/status/status.h"
#include "cc/checkpoint/checkpoint.h"

namespace gradwire {

// Returns FailedPrecondition, with the tensor's name, for a NaN or an infinity that is not meant.
absl::Status CheckNotDiverged(const Checkpoint& checkpoint);

// The same for one tensor of a part, which need not be in `checkpoint`.
absl::Status CheckNotDiverged(const Checkpoint& checkpoint, const std::string& part,
                              const std::string& name, const at::Tensor& tensor);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CHECKPOINT_DIVERGENCE_H_
