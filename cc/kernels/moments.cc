#include "cc/kernels/moments.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "cc/kernels/halves.h"
#include "cc/kernels/philox.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/moments.cc"
#include <hwy/foreach_target.h>  // Must come before every -inl.h.

#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

// A group is a few pairs of these vectors, and each pair becomes one vector of Shorts.
using Words = hn::CappedTag<uint32_t, 8>;
using Shorts = hn::Repartition<int16_t, Words>;
constexpr size_t kLanes = hn::MaxLanes(Words());
constexpr size_t kPairs = kMomentGroup / (2 * kLanes);

HWY_INLINE hn::Vec<Words> DithersFrom(uint32_t first) {
  const Words words;
  return hn::Add(hn::Set(words, first), hn::Mul(hn::Iota(words, 0), hn::Set(words, kDitherStride)));
}

// Saturates, and so keeps the signs.
HWY_INLINE hn::Vec<Shorts> Join(hn::Vec<Words> low, hn::Vec<Words> high) {
  const hn::RebindToSigned<Words> integers;
  return hn::OrderedDemote2To(Shorts(), hn::BitCast(integers, low), hn::BitCast(integers, high));
}

// The levels of a pair of vectors, and numbers that have their signs.
struct Cut {
  hn::Vec<Shorts> levels;
  hn::Vec<Shorts> signs;
};

template <int kShift>
HWY_INLINE Cut CutPair(const float* values, hn::Vec<Words>& dithers) {
  const Words words;
  const hn::RebindToFloat<Words> floats;
  const auto level = [&](hn::Vec<Words> bits) HWY_ATTR {
    const auto dither = hn::ShiftRight<32 - kShift>(dithers);
    dithers = hn::Add(dithers, hn::Set(words, static_cast<uint32_t>(kLanes * kDitherStride)));
    return hn::ShiftRight<kShift>(hn::Add(hn::And(bits, hn::Set(words, 0x7FFFFFFF)), dither));
  };
  const auto low = hn::BitCast(words, hn::LoadU(floats, values));
  const auto high = hn::BitCast(words, hn::LoadU(floats, values + kLanes));
  const auto first = level(low);
  return {Join(first, level(high)), Join(low, high)};
}

void PackHalves(const float* values, size_t groups, uint32_t dither, uint8_t* out) {
  hn::Vec<Words> dithers = DithersFrom(dither);
  for (size_t at = 0; at < groups * kMomentGroup; at += 2 * kLanes) {
    const Cut cut = CutPair<16>(values + at, dithers);
    hn::StoreU(hn::OrAnd(cut.levels, cut.signs, hn::Set(Shorts(), INT16_MIN)), Shorts(),
               reinterpret_cast<int16_t*>(out) + at);
  }
}

template <bool kSigned>
void PackBytes(const float* values, size_t groups, uint32_t dither, uint8_t* out) {
  constexpr MomentFormat kFormat{8, kSigned};
  const Shorts shorts;
  const hn::Rebind<uint8_t, Shorts> bytes;
  hn::Vec<Words> dithers = DithersFrom(dither);
  for (; groups > 0; --groups, values += kMomentGroup, out += kMomentGroupBytes) {
    std::array<Cut, kPairs> cuts;
    auto top = hn::Set(shorts, kFormat.LargestCode());
    HWY_UNROLL(4)
    for (size_t i = 0; i < kPairs; ++i) {
      cuts[i] = CutPair<kFormat.Shift()>(values + 2 * kLanes * i, dithers);
      top = hn::Max(top, cuts[i].levels);
    }
    const auto base = hn::Sub(hn::MaxOfLanes(shorts, top), hn::Set(shorts, kFormat.LargestCode()));
    HWY_UNROLL(4)
    for (size_t i = 0; i < kPairs; ++i) {
      auto codes = hn::Sub(hn::Max(cuts[i].levels, base), base);
      if constexpr (kSigned)
        codes = hn::OrAnd(codes, hn::ShiftRight<15>(cuts[i].signs), hn::Set(shorts, 0x80));
      hn::StoreU(hn::DemoteTo(bytes, codes), bytes, out + 2 * kLanes * i);
    }
    const int16_t stored = hn::GetLane(base);
    std::memcpy(out + kMomentGroup, &stored, sizeof stored);
  }
}

template <bool kSigned>
void UnpackBytes(const uint8_t* packed, size_t groups, float* out) {
  constexpr MomentFormat kFormat{8, kSigned};
  const Words words;
  const hn::RebindToFloat<Words> floats;
  for (; groups > 0; --groups, packed += kMomentGroupBytes, out += kMomentGroup) {
    uint16_t stored = 0;
    std::memcpy(&stored, packed + kMomentGroup, sizeof stored);
    const auto base = hn::Set(words, stored);
    HWY_UNROLL(8)
    for (size_t at = 0; at < kMomentGroup; at += kLanes) {
      const auto byte = hn::PromoteTo(words, hn::LoadU(hn::Rebind<uint8_t, Words>(), packed + at));
      const auto code = kSigned ? hn::And(byte, hn::Set(words, kFormat.LargestCode())) : byte;
      auto bits = hn::ShiftLeft<kFormat.Shift()>(hn::Add(code, base));
      if constexpr (kSigned) {
        bits = hn::OrAnd(hn::IfThenZeroElse(hn::Eq(code, hn::Zero(words)), bits),
                         hn::ShiftLeft<24>(byte), hn::Set(words, 0x80000000));
      }
      hn::StoreU(hn::BitCast(floats, bits), floats, out + at);
    }
  }
}

void PackGroups(MomentFormat format, const float* values, size_t groups, uint32_t dither,
                uint8_t* out) {
  const auto pack_bytes = format.is_signed ? PackBytes<true> : PackBytes<false>;
  (format.bits == 16 ? PackHalves : pack_bytes)(values, groups, dither, out);
}

void UnpackGroups(bool is_signed, const uint8_t* packed, size_t groups, float* out) {
  (is_signed ? UnpackBytes<true> : UnpackBytes<false>)(packed, groups, out);
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(PackGroups);
HWY_EXPORT(UnpackGroups);

uint32_t MomentFormat::Dither(int64_t count, uint64_t index) const {
  return static_cast<uint32_t>(DeriveKey(0, count, is_signed ? 0 : 1) + index * kDitherStride);
}

void PackMoments(MomentFormat format, const float* values, size_t size, uint32_t dither,
                 void* out) {
  const size_t whole = size - size % kMomentGroup;
  auto* const bytes = static_cast<uint8_t*>(out);
  HWY_DYNAMIC_DISPATCH(PackGroups)(format, values, whole / kMomentGroup, dither, bytes);
  if (whole == size) return;
  std::array<float, kMomentGroup> last{};
  alignas(uint16_t) std::array<uint8_t, 2 * kMomentGroup> packed{};
  std::copy(values + whole, values + size, last.begin());
  dither += whole * kDitherStride;
  HWY_DYNAMIC_DISPATCH(PackGroups)(format, last.data(), 1, dither, packed.data());
  std::copy_n(packed.begin(), format.BytesFor(size - whole), bytes + format.BytesFor(whole));
}

void UnpackMoments(MomentFormat format, const void* packed, size_t size, float* out) {
  if (format.bits == 16) {
    SumHalves(HalfType::kBfloat16, {packed}, 0, size, out);
    return;
  }
  const size_t whole = size - size % kMomentGroup;
  const auto* const bytes = static_cast<const uint8_t*>(packed);
  HWY_DYNAMIC_DISPATCH(UnpackGroups)(format.is_signed, bytes, whole / kMomentGroup, out);
  if (whole == size) return;
  std::array<float, kMomentGroup> last{};
  const uint8_t* const rest = bytes + format.BytesFor(whole);
  HWY_DYNAMIC_DISPATCH(UnpackGroups)(format.is_signed, rest, 1, last.data());
  std::copy_n(last.begin(), size - whole, out + whole);
}

}  // namespace gradwire
#endif
