#ifndef GRADWIRE_CC_KERNELS_DROP_H_
#define GRADWIRE_CC_KERNELS_DROP_H_

#include <cstddef>
#include <cstdint>

namespace gradwire {

// Dropout. Multiplies value i by 0 if number `first` + i of the stream of `key` is below `share`,
// and otherwise by 1 / (1 - share); see FillUniform. `out` may be `values`. Any `kept` gets
// whether each was not dropped.
void Drop(const float* values, double share, uint64_t key, uint64_t first, size_t size, float* out,
          uint8_t* kept = nullptr);

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_DROP_H_
