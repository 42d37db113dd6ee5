#include "cc/codec/positions.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/numeric/bits.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/kernels/bit_string.h"

namespace gradwire {
namespace {

// The high bits of the gaps take under three bits an element.
constexpr size_t kMostWords = 3 * kSegmentSize / 64;

thread_local Scratch<uint64_t, kMostWords> word_room;
thread_local Scratch<char> byte_room;
thread_local Scratch<uint16_t> gap_room;
thread_local Scratch<uint16_t> unpacked_room;

unsigned LowBits(size_t size, size_t count) { return absl::bit_width(size / count) - 1; }

uint64_t* ClearedWords(size_t bits) {
  uint64_t* words = word_room.get();
  std::fill_n(words, bits / 64 + 1, 0);
  return words;
}

Positions Ones(const uint64_t* words, size_t bits) {
  uint16_t* positions = unpacked_room.get();
  return {positions, FindOnes(words, bits, positions)};
}

std::string PackGaps(Positions positions, size_t size) {
  if (positions.empty()) return {};
  const unsigned low_bits = LowBits(size, positions.size());
  uint16_t* gaps = gap_room.get();
  const uint16_t* each = positions.data();
  const size_t count = positions.size();
  gaps[0] = each[0];
#pragma omp simd
  for (size_t i = 1; i < count; ++i) gaps[i] = each[i] - each[i - 1] - 1;
  char* bytes = byte_room.get();
  char* highs = PackLowBits(gaps, count, low_bits, bytes);
  return {bytes, PackHighBitsInUnary(gaps, count, low_bits, highs)};
}

absl::StatusOr<Positions> UnpackGaps(absl::string_view bytes, size_t count, size_t size) {
  if (count == 0) {
    if (!bytes.empty()) return Invalid("it has gaps, but its count is 0");
    return Positions();
  }
  const unsigned low_bits = LowBits(size, count);
  const absl::string_view lows = bytes.substr(0, BytesForBits(count * low_bits));
  const absl::string_view highs = bytes.substr(lows.size());
  if (!HoldsExactly(lows, count * low_bits) || highs.empty() || highs.back() == 0 ||
      highs.size() > BytesForBits(count + (size >> low_bits))) {
    return Invalid("its gaps have the wrong length for ", count, " positions");
  }
  char* padded = byte_room.get();
  std::fill_n(absl::c_copy(lows, padded), 8, 0);
  uint64_t* words = ClearedWords(8 * highs.size());
  std::memcpy(words, highs.data(), highs.size());

  uint16_t* positions = unpacked_room.get();
  size_t found = 0;
  size_t low_sum = 0;
  size_t last = 0;
  ForEachOne(words, 8 * highs.size(), [&](size_t bit) {
    if (found < count) {
      low_sum += BitsAt(padded, found * low_bits, low_bits);
      last = ((bit - found) << low_bits) + low_sum + found;
      positions[found] = last;
    }
    ++found;
  });
  if (found != count) return Invalid("it has ", found, " gaps, but its count is ", count);
  if (last >= size) return Invalid("position ", last, " is beyond its ", size, " elements");
  return Positions(positions, count);
}

absl::StatusOr<Positions> UnpackBitmap(absl::string_view bytes, size_t count, size_t size) {
  if (!HoldsExactly(bytes, size)) return Invalid("its bitmap does not have ", size, " bits");
  uint64_t* words = ClearedWords(size);
  std::memcpy(words, bytes.data(), bytes.size());
  const Positions positions = Ones(words, size);
  if (positions.size() != count) {
    return Invalid("its bitmap has ", positions.size(), " ones, but its count is ", count);
  }
  return positions;
}

// Floyd's algorithm, under which every subset is equally likely.
Positions DrawSubset(uint64_t seed, size_t count, size_t size) {
  uint64_t* words = ClearedWords(size);
  SplitMix random(seed);
  for (size_t last = size - count; last < size; ++last) {
    size_t chosen = random.Below(last + 1);
    if ((words[chosen / 64] >> chosen % 64 & 1) != 0) chosen = last;
    words[chosen / 64] |= uint64_t{1} << chosen % 64;
  }
  return Ones(words, size);
}

}  // namespace

void PackPositions(Positions positions, size_t size, proto::Segment& segment) {
  if (positions.size() == size) return;
  segment.set_count(positions.size());
  if (3 * positions.size() <= size) {
    segment.set_gaps(PackGaps(positions, size));
    return;
  }
  uint64_t* words = ClearedWords(size);
  for (const uint16_t position : positions) words[position / 64] |= uint64_t{1} << position % 64;
  segment.mutable_bitmap()->assign(reinterpret_cast<const char*>(words), BytesForBits(size));
}

absl::StatusOr<std::optional<Positions>> UnpackPositions(const proto::Segment& segment,
                                                         size_t size) {
  const size_t count = segment.count();
  if (count > size) return Invalid("it claims ", count, " values for ", size, " elements");
  if (segment.has_gaps()) return UnpackGaps(segment.gaps(), count, size);
  if (segment.has_bitmap()) return UnpackBitmap(segment.bitmap(), count, size);
  if (segment.has_seed()) return DrawSubset(segment.seed(), count, size);
  if (count != 0) return Invalid("it has a count, but no positions");
  return std::nullopt;
}

}  // namespace gradwire
