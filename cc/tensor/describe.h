#ifndef GRADWIRE_CC_TENSOR_DESCRIBE_H_
#define GRADWIRE_CC_TENSOR_DESCRIBE_H_

#include <ATen/core/Tensor.h>

#include <string>

namespace gradwire {

// For messages: "float32", "[3, 4]" and "float32 [3, 4]".
std::string TypeName(at::ScalarType type);
std::string ShapeName(at::IntArrayRef shape);
std::string Describe(const at::Tensor& tensor);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_DESCRIBE_H_
