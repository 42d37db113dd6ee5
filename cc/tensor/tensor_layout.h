#ifndef GRADWIRE_CC_TENSOR_TENSOR_LAYOUT_H_
#define GRADWIRE_CC_TENSOR_TENSOR_LAYOUT_H_

// The rules that every format has for a tensor's name, type and shape.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/tensor/element_type.h"

namespace gradwire {

// A type and a shape that are known to be valid.
struct TensorLayout {
  ElementType type;
  std::vector<int64_t> shape;
  uint64_t bytes = 0;
};

// Checks a shape that came from outside. Returns InvalidArgument if it has too
// many dimensions, a negative one, or a size that overflows.
absl::StatusOr<TensorLayout> MakeLayout(const ElementType& type, absl::Span<const int64_t> shape);

// Returns InvalidArgument for a tensor that cannot be stored: undefined, sparse,
// or of a type that is not on the list.
absl::StatusOr<TensorLayout> LayoutOf(const at::Tensor& tensor);

// Returns InvalidArgument for a name that is too long or is not UTF-8.
absl::Status CheckTensorName(absl::string_view name);

// Returns `status` with the name of the tensor that it is about.
absl::Status AboutTensor(absl::string_view name, const absl::Status& status);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_TENSOR_LAYOUT_H_
