#ifndef GRADWIRE_CC_TENSOR_TENSOR_MAP_H_
#define GRADWIRE_CC_TENSOR_TENSOR_MAP_H_

#include <ATen/core/Tensor.h>

#include <map>
#include <string>

namespace gradwire {

// Named tensors, in the order of their names.
using TensorMap = std::map<std::string, at::Tensor>;

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_TENSOR_MAP_H_
