#include "cc/tensor/precision.h"

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/kinds.h"

namespace gradwire {

absl::StatusOr<at::Tensor> ReducePrecision(const at::Tensor& tensor, at::ScalarType type) {
  GRADWIRE_RETURN_IF_ERROR(CheckFloating("the tensor", tensor));
  if (tensor.layout() != at::kStrided) return Invalid("the tensor must be dense");
  if (type != at::kHalf && type != at::kBFloat16 && type != at::kFloat) {
    return Invalid("precision can be reduced to float16, bfloat16 or float32, but not to ",
                   TypeName(type));
  }
  return CatchAsStatus([&]() -> absl::StatusOr<at::Tensor> {
    constexpr double kLargestHalf = 65504;
    at::Tensor result = tensor.detach().to(type, /*non_blocking=*/false, /*copy=*/true);
    if (type == at::kHalf) result.clamp_(-kLargestHalf, kLargestHalf);
    return result;
  });
}

}  // namespace gradwire
