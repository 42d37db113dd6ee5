#ifndef GRADWIRE_CC_TENSOR_HOST_MEMORY_H_
#define GRADWIRE_CC_TENSOR_HOST_MEMORY_H_

#include <ATen/core/Tensor.h>

namespace gradwire {

// Each returns a tensor in host memory, on huge pages if it is large. It is an ordinary one even in
// inference mode. They throw what ATen throws.
at::Tensor HostEmpty(at::IntArrayRef shape, at::ScalarType type);
at::Tensor HostZeros(at::IntArrayRef shape, at::ScalarType type);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_HOST_MEMORY_H_
