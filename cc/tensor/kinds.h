#ifndef GRADWIRE_CC_TENSOR_KINDS_H_
#define GRADWIRE_CC_TENSOR_KINDS_H_

#include <ATen/core/Tensor.h>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace gradwire {

using TensorSpan = absl::Span<const at::Tensor>;

// Whether `tensor` is contiguous float32 in host memory, as SIMD kernels need.
inline bool IsPlainFloats(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kFloat && tensor.is_cpu() && tensor.layout() == at::kStrided &&
         tensor.is_contiguous() && !tensor.is_neg() && !tensor._is_zerotensor();
}

// The type in which weights of `type` are updated: float32, or wider.
inline at::ScalarType ComputeType(at::ScalarType type) {
  return type == at::kDouble ? at::kDouble : at::kFloat;
}

// Returns the values as a contiguous tensor of `type` in host memory. That is
// `tensor` itself if it can be, unless told to `copy`.
at::Tensor OnHost(const at::Tensor& tensor, at::ScalarType type, bool copy = false);

// Returns InvalidArgument, which calls the tensor `what`, unless it holds
// float32, float64, float16 or bfloat16 numbers.
absl::Status CheckFloating(absl::string_view what, const at::Tensor& tensor);

// Whether no element is NaN or infinite. Plain floats take only this thread.
bool IsFinite(const at::Tensor& tensor);

// Copies into `target`, even one that was made in inference mode, unseen by
// autograd.
void Overwrite(const at::Tensor& target, const at::Tensor& source);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_KINDS_H_
