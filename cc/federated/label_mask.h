#ifndef GRADWIRE_CC_FEDERATED_LABEL_MASK_H_
#define GRADWIRE_CC_FEDERATED_LABEL_MASK_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace gradwire {

// A margin that leaves a label out of the loss altogether.
inline constexpr float kHardMask = 1e9F;

// Returns what a client adds to its scores before a softmax loss: a float32 for each class, which
// is 0 for those that it has `held` and minus `margin` for the others. Its training then pushes the
// others down less. With a small margin, such as 2, it should report no labels, and so write every
// row. InvalidArgument if a label is not a class, or the margin is negative or not finite.
absl::StatusOr<at::Tensor> LabelMask(int64_t classes, absl::Span<const int64_t> held, float margin);

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_LABEL_MASK_H_
