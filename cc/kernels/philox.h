#ifndef GRADWIRE_CC_KERNELS_PHILOX_H_
#define GRADWIRE_CC_KERNELS_PHILOX_H_

// Philox4x32-7 (Salmon et al., 2011): random numbers that are a function of a
// key and a counter, so that any thread can draw any part of a stream. Seven
// rounds are the fewest with which its authors found it to pass BigCrush.

#include <cstddef>
#include <cstdint>

namespace gradwire {

// Returns the key of the stream that these numbers name, under `key`.
uint64_t DeriveKey(uint64_t key, uint64_t first, uint64_t second = 0);

// Writes numbers `first` and onwards of the stream of `key`, uniform on [0, 1).
// Number i is the top 24 bits of word i % 64 / 16 for the counter i / 128 * 16 + i % 16,
// at every vector width. Where i % 128 is 64 or more, the word's halves are swapped
// first. So each number is exactly uniform, and the two from one word have their top
// 16 bits to themselves.
void FillUniform(uint64_t key, uint64_t first, size_t size, float* out);

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_PHILOX_H_
