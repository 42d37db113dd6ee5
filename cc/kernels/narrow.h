#ifndef GRADWIRE_CC_KERNELS_NARROW_H_
#define GRADWIRE_CC_KERNELS_NARROW_H_

// Conversions between finite floats and narrower numbers. All but RoundToLevels round to nearest,
// with ties to even, and stop at the largest number of the narrower type.

#include <cstddef>
#include <cstdint>

namespace gradwire {

void ToFloat16(const float* values, size_t size, uint16_t* out);
void FromFloat16(const uint16_t* halves, size_t size, float* out);

void ToBfloat16(const float* values, size_t size, uint16_t* out);
void FromBfloat16(const uint16_t* halves, size_t size, float* out);

// An integer q stands for (q - zero) * scale.
struct IntegerGrid {
  float scale = 0;
  uint8_t zero = 0;
};

// Rounds to integers from 0 to `largest`, on a grid that spans the values and has
// zero on it.
IntegerGrid ToIntegers(const float* values, size_t size, uint8_t largest, uint8_t* out);
void FromIntegers(const uint8_t* integers, size_t size, IntegerGrid grid, float* out);

// out[i] is -magnitude where bit i of `bits` is set, and magnitude elsewhere.
void FromSigns(const uint8_t* bits, size_t size, float magnitude, float* out);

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

#endif  // GRADWIRE_CC_KERNELS_NARROW_H_
