#ifndef GRADWIRE_CC_KERNELS_SELECT_H_
#define GRADWIRE_CC_KERNELS_SELECT_H_

// Finding the values of greatest magnitude. Keys are those of array_math.h.

#include <cstddef>
#include <cstdint>

namespace gradwire {

// Returns how many values have a key above `key`.
size_t CountAbove(const float* values, size_t size, int32_t key);

// Returns the key that is `rank`-th from the top, counting from 1. It spoils the values.
int32_t SelectKey(float* values, size_t size, size_t rank);

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_SELECT_H_
