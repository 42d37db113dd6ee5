#ifndef GRADWIRE_CC_TENSOR_KINDS_H_
#define GRADWIRE_CC_TENSOR_KINDS_H_

#include <ATen/core/Tensor.h>

#include <optional>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/kernels/halves.h"

namespace gradwire {

using TensorSpan = absl::Span<const at::Tensor>;

// Whether `tensor` is contiguous, of `type` and in host memory.
inline bool IsPlain(const at::Tensor& tensor, at::ScalarType type) {
  return tensor.scalar_type() == type && tensor.is_cpu() && tensor.layout() == at::kStrided &&
         tensor.is_contiguous() && !tensor.is_neg() && !tensor._is_zerotensor();
}

// Whether `tensor` is contiguous float32 in host memory, as SIMD kernels need.
inline bool IsPlainFloats(const at::Tensor& tensor) { return IsPlain(tensor, at::kFloat); }

// What the kernels call `type`, if it is float16 or bfloat16.
inline std::optional<HalfType> HalfTypeOf(at::ScalarType type) {
  if (type == at::kHalf) return HalfType::kFloat16;
  return type == at::kBFloat16 ? std::optional(HalfType::kBfloat16) : std::nullopt;
}

// Whether all of `tensors` are plain and of `type`, and that is one which SIMD kernels take.
inline bool SuitSimd(TensorSpan tensors, at::ScalarType type) {
  return (type == at::kFloat || HalfTypeOf(type)) &&
         absl::c_all_of(tensors, [type](const at::Tensor& each) { return IsPlain(each, type); });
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
