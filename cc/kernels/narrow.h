#ifndef GRADWIRE_CC_KERNELS_NARROW_H_
#define GRADWIRE_CC_KERNELS_NARROW_H_

// Conversions between finite floats and narrower numbers. They round to nearest,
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

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_NARROW_H_
