#ifndef GRADWIRE_CC_TENSOR_TENSOR_INFO_H_
#define GRADWIRE_CC_TENSOR_TENSOR_INFO_H_

#include <cstdint>
#include <string>
#include <vector>

namespace gradwire {

// What a file says of one tensor.
struct TensorInfo {
  std::string name;
  std::string type;  // As TypeName spells it.
  std::vector<int64_t> shape;
  uint64_t bytes = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_TENSOR_INFO_H_
