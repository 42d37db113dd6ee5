#ifndef GRADWIRE_CC_KERNELS_HALVES_H_
#define GRADWIRE_CC_KERNELS_HALVES_H_

#include <cstdint>

namespace gradwire {

// The 16-bit types that weights and gradients may have.
enum class HalfType : uint8_t { kFloat16, kBfloat16 };

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_HALVES_H_
