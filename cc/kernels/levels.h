#ifndef GRADWIRE_CC_KERNELS_LEVELS_H_
#define GRADWIRE_CC_KERNELS_LEVELS_H_

#include <cstddef>
#include <cstdint>

namespace gradwire {

// Gives value i the level min(floor(|value| / norm * levels + uniforms[i]), levels).
// For each level above 0 it writes, in order, a word whose low half is `position`
// plus i, and whose high half is twice (level - 1), plus 1 for a negative value.
// Returns the number of words, and may write 16 past them.
// No magnitude may be above `norm`.
size_t RoundToLevels(const float* values, const float* uniforms, size_t size, float norm,
                     int32_t levels, uint32_t position, uint32_t* out);

// Writes the low and the high half of each word.
void SplitWords(const uint32_t* words, size_t count, uint16_t* lows, uint16_t* highs);

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_LEVELS_H_
