#ifndef GRADWIRE_CC_TENSOR_READ_LIMITS_H_
#define GRADWIRE_CC_TENSOR_READ_LIMITS_H_

#include <cstdint>

namespace gradwire {

// What a reader accepts from one message or file. Input beyond a limit is a
// ResourceExhausted error that names the limit.
struct ReadLimits {
  // The data of all tensors together. A scan keeps no data, and ignores this.
  uint64_t max_bytes = uint64_t{64} << 30;

  uint64_t max_tensors = 1'000'000;

  // The JSON header of a safetensors file.
  uint64_t max_header_bytes = uint64_t{16} << 20;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_READ_LIMITS_H_
