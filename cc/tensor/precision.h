#ifndef GRADWIRE_CC_TENSOR_PRECISION_H_
#define GRADWIRE_CC_TENSOR_PRECISION_H_

#include <ATen/core/Tensor.h>

#include "absl/status/statusor.h"

namespace gradwire {

// Returns a copy of a floating tensor in float16, bfloat16 or float32, rounded
// to nearest. float16 saturates at 65504 and is never infinite. NaN stays NaN.
// Returns InvalidArgument for any other tensor or type.
absl::StatusOr<at::Tensor> ReducePrecision(const at::Tensor& tensor, at::ScalarType type);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_PRECISION_H_
