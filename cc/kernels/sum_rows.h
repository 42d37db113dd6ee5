#ifndef GRADWIRE_CC_KERNELS_SUM_ROWS_H_
#define GRADWIRE_CC_KERNELS_SUM_ROWS_H_

#include <cstddef>
#include <cstdint>

namespace gradwire {

// For each i below `count`: to[to_rows[i]] += scales[i] * from[from_rows[i]]. Where one of those
// three lists is null, it stands for i, or for 1. The strides count floats.
struct RowSum {
  size_t count;
  size_t width;
  const float* from;
  size_t from_stride;
  float* to;
  size_t to_stride;
  const uint32_t* from_rows = nullptr;
  const uint32_t* to_rows = nullptr;
  const float* scales = nullptr;
};

// Only the first `filled` rows of `to` have values yet, and the others count as zeros. Returns how
// many have values afterwards. The bits are the same at every vector width.
size_t SumRows(const RowSum& sum, size_t filled);

// GCC drops a call of a function that does nothing but __builtin_prefetch.
inline void PrefetchLine(const void* address) { asm volatile("prefetcht0 (%0)" : : "r"(address)); }

// Asks for a row to be brought into the cache, or for the start of a long one.
inline void PrefetchRow(const float* row, size_t width) {
  for (size_t at = 0; at < width && at < 128; at += 16) PrefetchLine(row + at);
}

// How many rows ahead it pays to do that.
inline constexpr size_t kRowsAhead = 16;

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_SUM_ROWS_H_
