#ifndef GRADWIRE_CC_KERNELS_BIT_STRING_H_
#define GRADWIRE_CC_KERNELS_BIT_STRING_H_

// The strings of bits that compressed.proto describes.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "absl/numeric/bits.h"
#include "absl/strings/string_view.h"

namespace gradwire {

inline size_t BytesForBits(size_t bits) { return (bits + 7) / 8; }

// Writes into memory that has 8 bytes to spare.
class BitWriter {
 public:
  explicit BitWriter(char* out) : next_(out) {}

  // `value` has at most `width` bits, which is at most 56.
  void Put(uint64_t value, unsigned width) {
    pending_ |= value << used_;
    used_ += width;
    std::memcpy(next_, &pending_, sizeof(pending_));
    next_ += used_ / 8;
    pending_ >>= used_ & ~7U;
    used_ %= 8;
  }

  // Just past the last byte that holds a bit.
  char* end() const { return next_ + BytesForBits(used_); }

 private:
  char* next_;
  uint64_t pending_ = 0;
  unsigned used_ = 0;
};

// Each writes a string into memory that has 8 bytes to spare, and returns its end.
// The first has the low `width` bits of each number, and `width` is at most 16.
// The second has (number >> width) zeros and a one.
char* PackLowBits(const uint16_t* numbers, size_t count, unsigned width, char* out);
char* PackHighBitsInUnary(const uint16_t* numbers, size_t count, unsigned width, char* out);

// Writes the position of each one among the first `bits` bits, and returns their number. The rest
// of the last word must be zeros, and `out` must have 4 to spare.
size_t FindOnes(const uint64_t* words, size_t bits, uint16_t* out);

// Reads up to 56 bits, from memory that has 8 bytes to spare.
inline uint64_t BitsAt(const char* bytes, size_t first, unsigned width) {
  uint64_t word = 0;
  std::memcpy(&word, bytes + first / 8, sizeof(word));
  return word >> first % 8 & ((uint64_t{1} << width) - 1);
}

// Whether `bytes` is just long enough for this many bits, and padded with zeros.
inline bool HoldsExactly(absl::string_view bytes, size_t bits) {
  return bytes.size() == BytesForBits(bits) &&
         (bits % 8 == 0 || static_cast<uint8_t>(bytes.back()) >> bits % 8 == 0);
}

// Calls `visit` with the position of each one among the first `bits` bits, in order.
// The rest of the last word must be zeros.
template <class Visit>
void ForEachOne(const uint64_t* words, size_t bits, Visit visit) {
  for (size_t first = 0; first < bits; first += 64) {
    for (uint64_t word = words[first / 64]; word != 0; word &= word - 1) {
      visit(first + absl::countr_zero(word));
    }
  }
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_BIT_STRING_H_
