// Adam's moments in 16 or 8 bits. Checkpoints hold them in this form.
//
// A number's level is the bits of its float32 magnitude, less the lowest Shift() of them. With 16
// bits, the sign and the level are a bfloat16. With 8, each group of 32 numbers takes 34 bytes: a
// code for each, and then a little-endian base of 16 bits. A level is the base plus its code, and
// the base lets the largest level just fit, so that a group spans 16 octaves.
//
//   Signed, for the mean      The code has 7 bits, below the sign. 0 stands for zero, and for all
//                             that is too small.
//   Unsigned, for a variance  The code has 8 bits. What is too small becomes the base, since a
//                             variance of zero beside a mean that is not would be a leap.
//
// Rounding is random and unbiased. To nearest, a variance would never move by its thousandth.
// Levels do not depend on the base, so numbers that were unpacked pack again without loss.

#ifndef GRADWIRE_CC_KERNELS_MOMENTS_H_
#define GRADWIRE_CC_KERNELS_MOMENTS_H_

#include <cstddef>
#include <cstdint>

namespace gradwire {

inline constexpr size_t kMomentGroup = 32;
inline constexpr size_t kMomentGroupBytes = kMomentGroup + sizeof(uint16_t);

// Before it is cut, a magnitude gains the top bits of its dither. Each element's is this much more
// than that of the one before. With a fresh start in each update, an element's are independent.
inline constexpr uint32_t kDitherStride = 0x9E3779B9;

// How one moment is kept.
struct MomentFormat {
  constexpr int Shift() const { return bits == 16 ? 16 : 19 + static_cast<int>(is_signed); }
  constexpr int LargestCode() const { return is_signed ? 127 : 255; }
  constexpr size_t BytesFor(size_t elements) const {
    return bits == 16 ? 2 * elements
                      : (elements + kMomentGroup - 1) / kMomentGroup * kMomentGroupBytes;
  }
  // The dither of element `index` in update number `count`.
  uint32_t Dither(int64_t count, uint64_t index) const;

  // 16 or 8.
  int bits;
  bool is_signed;
};

// `dither` is that of the first value. Both have the same bits at every vector width.
void PackMoments(MomentFormat format, const float* values, size_t size, uint32_t dither, void* out);
void UnpackMoments(MomentFormat format, const void* packed, size_t size, float* out);

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_MOMENTS_H_
