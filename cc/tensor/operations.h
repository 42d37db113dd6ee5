#ifndef GRADWIRE_CC_TENSOR_OPERATIONS_H_
#define GRADWIRE_CC_TENSOR_OPERATIONS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "cc/tensor/kinds.h"

namespace gradwire {

// Splitting and merging take dense tensors of any type, and return InvalidArgument for anything
// that they cannot do. A negative `dimension` counts from the last.

inline constexpr int64_t kMaxParts = int64_t{1} << 24;

// Returns exactly `parts` views along `dimension`, the longer ones first, whose
// lengths differ by at most 1. Some are empty if there are too few elements.
absl::StatusOr<std::vector<at::Tensor>> Split(const at::Tensor& tensor, int64_t parts,
                                              int64_t dimension = 0);

// Joins parts that agree in type, device and every other dimension, into a new
// tensor. It is the inverse of Split and of ShardRows.
absl::StatusOr<at::Tensor> Merge(TensorSpan parts, int64_t dimension = 0);

// Returns views of `rows` rows each, of which the last may be short.
absl::StatusOr<std::vector<at::Tensor>> ShardRows(const at::Tensor& tensor, int64_t rows);

// Returns a copy of a floating tensor in float16, bfloat16 or float32, rounded
// to nearest. float16 saturates at 65504 and is never infinite. NaN stays NaN.
// Returns InvalidArgument for any other tensor or type.
absl::StatusOr<at::Tensor> ReducePrecision(const at::Tensor& tensor, at::ScalarType type);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_OPERATIONS_H_
