#ifndef GRADWIRE_CC_TENSOR_DESCRIBE_H_
#define GRADWIRE_CC_TENSOR_DESCRIBE_H_

#include <ATen/core/Tensor.h>

#include <string>

#include "absl/strings/string_view.h"

namespace gradwire {

// For messages: "float32", "[3, 4]" and "float32 [3, 4]".
std::string TypeName(at::ScalarType type);
std::string ShapeName(at::IntArrayRef shape);
std::string Describe(const at::Tensor& tensor);

// Returns `tensor "NAME"`, with the name escaped and cut to a length fit for a message.
std::string TensorLabel(absl::string_view name);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_DESCRIBE_H_
