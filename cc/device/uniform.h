#ifndef GRADWIRE_CC_DEVICE_UNIFORM_H_
#define GRADWIRE_CC_DEVICE_UNIFORM_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace gradwire {

// Returns what FillUniform writes, but draws it on `device`. `first` must be a multiple of 128.
// Throws what ATen throws.
at::Tensor UniformOn(at::Device device, uint64_t key, int64_t first, int64_t size);

}  // namespace gradwire

#endif  // GRADWIRE_CC_DEVICE_UNIFORM_H_
