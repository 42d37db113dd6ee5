#include "cc/tensor/kinds.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <cmath>

#include "cc/base/errors.h"
#include "cc/kernels/sum_squares.h"
#include "cc/tensor/describe.h"

namespace gradwire {

absl::Status CheckFloating(absl::string_view what, const at::Tensor& tensor) {
  if (!tensor.defined()) return Invalid(what, " is an undefined tensor");
  const at::ScalarType type = tensor.scalar_type();
  if (type != at::kFloat && type != at::kDouble && type != at::kHalf && type != at::kBFloat16) {
    return Invalid(what, " is ", TypeName(type),
                   ", but must be float32, float64, float16 or bfloat16");
  }
  if (tensor.is_meta()) return Invalid(what, " is on the meta device, which holds no data");
  return absl::OkStatus();
}

at::Tensor OnHost(const at::Tensor& tensor, at::ScalarType type, bool copy) {
  const c10::InferenceMode ordinary_tensors(false);
  const c10::NoGradGuard no_grad;
  if (!copy && tensor.is_cpu() && tensor.scalar_type() == type && tensor.is_contiguous() &&
      !tensor.is_neg() && !tensor._is_zerotensor()) {
    return tensor;
  }
  return at::empty(tensor.sizes(), type).copy_(tensor);
}

bool IsFinite(const at::Tensor& tensor) {
  if (IsPlainFloats(tensor)) {
    return std::isfinite(SumSquares({tensor.const_data_ptr<float>()}, 0, tensor.numel()));
  }

  return (tensor.is_sparse() ? tensor._values() : tensor).isfinite().all().item<bool>();
}

void Overwrite(const at::Tensor& target, const at::Tensor& source) {
  const c10::InferenceMode mode(target.is_inference());
  const c10::NoGradGuard no_grad;
  target.copy_(source);
}

}  // namespace gradwire
