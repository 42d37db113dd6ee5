#ifndef GRADWIRE_CC_KERNELS_ARRAY_MATH_H_
#define GRADWIRE_CC_KERNELS_ARRAY_MATH_H_

// Elementwise loops and reductions. Their results have the same bits at every
// vector width. An output may be the same array as an input.

#include <cstddef>
#include <cstdint>

#include "absl/base/casts.h"

namespace gradwire {

// out = a + factor * b.
void AddScaled(const float* a, float factor, const float* b, size_t size, float* out);

// out = factor * values, stopping at the largest float.
void Scale(const float* values, float factor, size_t size, float* out);

// A float's key is its bits without the sign. Keys order floats by magnitude, and
// this one and those above belong to infinities and NaNs.
inline constexpr int32_t kInfiniteKey = 0x7F800000;

inline int32_t KeyOf(float value) { return absl::bit_cast<int32_t>(value) & 0x7FFFFFFF; }

// Returns 0 if there are no values.
int32_t LargestKey(const float* values, size_t size);

inline bool AllFinite(const float* values, size_t size) {
  return LargestKey(values, size) < kInfiniteKey;
}

// Sets bit i of `words` to whether value i has a key above `key`, and clears the
// rest of the last word.
void MarkAbove(const float* values, size_t size, int32_t key, uint64_t* words);

// The same for whether it is below zero.
void MarkNegative(const float* values, size_t size, uint64_t* words);

// AddScaled, and MarkAbove on its result. With `stream`, `out` must be neither input, and is
// written past the cache, which spares reading it first.
void AddAndMarkAbove(const float* a, float factor, const float* b, size_t size, float* out,
                     bool stream, int32_t key, uint64_t* words);
// Other threads may read what this one has streamed only after it has called this.
void EndStreaming();

// These sum in double.
double SumMagnitudes(const float* values, size_t size);
double SumSquaredMagnitudes(const float* values, size_t size);

// Returns how many values have a key above `key`.
size_t CountAbove(const float* values, size_t size, int32_t key);

// Returns the key that is `rank`-th from the top, counting from 1. It spoils the values.
int32_t SelectKey(float* values, size_t size, size_t rank);

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_ARRAY_MATH_H_
