#ifndef GRADWIRE_CC_ENGINE_LAZY_ZEROS_H_
#define GRADWIRE_CC_ENGINE_LAZY_ZEROS_H_

// A `.grad` of zeros that has no memory until something uses it. If nothing has, and nothing holds
// it, the next backward pass puts its result in the place of it, and so need not add.

#include <ATen/core/Tensor.h>

namespace gradwire {

// Whether such zeros would cost less than zeroing this weight's `.grad`. They would not if the
// program has ever used them.
bool MayBeLazy(const at::Tensor& weight);

// Replaces a `.grad` that MayBeLazy. If the system has no addresses left, it zeroes it instead.
void LeaveLazyZeros(const at::Tensor& weight);

// Whether the `.grad` is such zeros, which nothing has used or holds.
bool HasLazyZeros(const at::Tensor& weight);

}  // namespace gradwire

#endif  // GRADWIRE_CC_ENGINE_LAZY_ZEROS_H_
