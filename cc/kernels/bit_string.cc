// Eight numbers at a time become the bytes of a 64-bit lane, and are joined there.

#include "cc/kernels/bit_string.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/bit_string.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<uint8_t> kBytes;
constexpr hn::ScalableTag<uint16_t> kNumbers;
constexpr hn::ScalableTag<uint64_t> kWords;
constexpr size_t kLanes = hn::MaxLanes(kWords);
constexpr size_t kBatch = 8 * kLanes;
using Words = hn::Vec<decltype(kWords)>;

// `narrow` brings each number below 256.
template <class Narrow>
HWY_INLINE Words LoadAsBytes(const uint16_t* numbers, Narrow narrow) {
  return hn::BitCast(kWords,
                     hn::OrderedTruncate2To(kBytes, narrow(hn::LoadU(kNumbers, numbers)),
                                            narrow(hn::LoadU(kNumbers, numbers + kBatch / 2))));
}

// Moves the bits outside `lower` down by `distance`.
HWY_INLINE Words CloseUp(Words words, uint64_t lower, unsigned distance) {
  const Words stay = hn::Set(kWords, lower);
  return hn::Or(hn::And(stay, words),
                hn::ShiftRightSame(hn::AndNot(stay, words), static_cast<int>(distance)));
}

char* PackLowBitsHere(const uint16_t* numbers, size_t count, unsigned width, char* out) {
  const auto mask = static_cast<uint16_t>((1U << width) - 1);
  size_t at = 0;
  for (; width <= 8 && at + kBatch <= count; at += kBatch) {
    Words words = LoadAsBytes(numbers + at, [mask](auto each) HWY_ATTR {
      return hn::And(each, hn::Set(kNumbers, mask));
    });
    words = CloseUp(words, 0x00FF00FF00FF00FF, 8 - width);
    words = CloseUp(words, 0x0000FFFF0000FFFF, 16 - 2 * width);
    words = CloseUp(words, 0x00000000FFFFFFFF, 32 - 4 * width);
    alignas(64) std::array<uint64_t, kLanes> lanes;
    hn::Store(words, kWords, lanes.data());
    for (const uint64_t lane : lanes) {
      std::memcpy(out, &lane, sizeof(lane));
      out += width;
    }
  }
  BitWriter writer(out);
  for (; at < count; ++at) writer.Put(numbers[at] & mask, width);
  return writer.end();
}

HWY_INLINE void PutInUnary(const uint16_t* numbers, size_t count, unsigned width,
                           BitWriter& writer) {
  for (size_t i = 0; i < count; ++i) {
    unsigned zeros = numbers[i] >> width;
    for (; zeros > 48; zeros -= 48) writer.Put(0, 48);
    writer.Put(uint64_t{1} << zeros, zeros + 1);
  }
}

char* PackHighBitsInUnaryHere(const uint16_t* numbers, size_t count, unsigned width, char* out) {
  BitWriter writer(out);
  size_t at = 0;
  for (; at + kBatch <= count; at += kBatch) {
    const Words zeros = LoadAsBytes(numbers + at, [width](auto each) HWY_ATTR {
      return hn::Min(hn::ShiftRightSame(each, static_cast<int>(width)), hn::Set(kNumbers, 255));
    });
    // Running sums give the place of each one. They are wrong only in a lane that is too long.
    Words places = hn::Add(zeros, hn::ShiftLeft<8>(zeros));
    places = hn::Add(places, hn::ShiftLeft<16>(places));
    places = hn::Add(places, hn::ShiftLeft<32>(places));
    Words ones = hn::Zero(kWords);
    HWY_UNROLL(8)
    for (int i = 0; i < 8; ++i) {
      const Words place = hn::And(hn::ShiftRightSame(places, 8 * i), hn::Set(kWords, 63));
      ones = hn::Or(ones, hn::Shl(hn::Set(kWords, uint64_t{1} << i), place));
    }
    alignas(64) std::array<uint64_t, kLanes> lanes;
    alignas(64) std::array<uint64_t, kLanes> totals;
    hn::Store(ones, kWords, lanes.data());
    hn::Store(hn::SumsOf8(hn::BitCast(kBytes, zeros)), kWords, totals.data());
    for (size_t i = 0; i < kLanes; ++i) {
      if (HWY_LIKELY(totals[i] <= 48)) {
        writer.Put(lanes[i], totals[i] + 8);
      } else {
        PutInUnary(numbers + at + 8 * i, 8, width, writer);
      }
    }
  }
  PutInUnary(numbers + at, count - at, width, writer);
  return writer.end();
}

// It writes a few positions whether they are there or not, since a branch for each would be
// mispredicted in every word.
size_t FindOnesHere(const uint64_t* words, size_t bits, uint16_t* out) {
  size_t count = 0;
  for (size_t first = 0; first < bits; first += 64) {
    uint64_t word = words[first / 64];
    uint16_t* next = out + count;
    count += hwy::PopCount(word);
    do {
      HWY_UNROLL(3)
      for (int i = 0; i < 3; ++i, word &= word - 1)
        *next++ = first + hwy::Num0BitsBelowLS1Bit_Nonzero64(word | uint64_t{1} << 63);
    } while (word != 0);
  }
  return count;
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(FindOnesHere);
HWY_EXPORT(PackLowBitsHere);
HWY_EXPORT(PackHighBitsInUnaryHere);

size_t FindOnes(const uint64_t* words, size_t bits, uint16_t* out) {
  return HWY_DYNAMIC_DISPATCH(FindOnesHere)(words, bits, out);
}

char* PackLowBits(const uint16_t* numbers, size_t count, unsigned width, char* out) {
  return HWY_DYNAMIC_DISPATCH(PackLowBitsHere)(numbers, count, width, out);
}

char* PackHighBitsInUnary(const uint16_t* numbers, size_t count, unsigned width, char* out) {
  return HWY_DYNAMIC_DISPATCH(PackHighBitsInUnaryHere)(numbers, count, width, out);
}

}  // namespace gradwire
#endif
