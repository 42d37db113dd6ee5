// Packs and unpacks one group of small moments; see moments.h. Compiled once for each instruction
// set.

#if defined(GRADWIRE_CC_KERNELS_MOMENTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADWIRE_CC_KERNELS_MOMENTS_INL_H_
#undef GRADWIRE_CC_KERNELS_MOMENTS_INL_H_
#else
#define GRADWIRE_CC_KERNELS_MOMENTS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "cc/kernels/halves-inl.h"
#include "cc/kernels/moments.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {

namespace moments {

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

HWY_INLINE void PackHalves(const float* values, hn::Vec<Words>& dithers, uint8_t* out) {
  HWY_UNROLL(4)
  for (size_t at = 0; at < kMomentGroup; at += 2 * kLanes) {
    const Cut cut = CutPair<16>(values + at, dithers);
    hn::StoreU(hn::OrAnd(cut.levels, cut.signs, hn::Set(Shorts(), INT16_MIN)), Shorts(),
               reinterpret_cast<int16_t*>(out) + at);
  }
}

template <bool kSigned>
HWY_INLINE void PackBytes(const float* values, hn::Vec<Words>& dithers, uint8_t* out) {
  constexpr MomentFormat kFormat{8, kSigned};
  const Shorts shorts;
  const hn::Rebind<uint8_t, Shorts> bytes;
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

template <bool kSigned, class Tag>
HWY_INLINE hn::Vec<Tag> UnpackBytes(Tag floats, const uint8_t* group, size_t at) {
  constexpr MomentFormat kFormat{8, kSigned};
  const hn::RebindToUnsigned<Tag> words;
  uint16_t base = 0;
  std::memcpy(&base, group + kMomentGroup, sizeof base);
  const auto byte = hn::PromoteTo(words, hn::LoadU(hn::Rebind<uint8_t, Tag>(), group + at));
  const auto code = kSigned ? hn::And(byte, hn::Set(words, kFormat.LargestCode())) : byte;
  auto bits = hn::ShiftLeft<kFormat.Shift()>(hn::Add(code, hn::Set(words, base)));
  if constexpr (kSigned) {
    bits = hn::OrAnd(hn::IfThenZeroElse(hn::Eq(code, hn::Zero(words)), bits),
                     hn::ShiftLeft<24>(byte), hn::Set(words, 0x80000000));
  }
  return hn::BitCast(floats, bits);
}

}  // namespace moments

// Packs a whole group, and moves `dithers` on to the next.
HWY_INLINE void PackGroup(MomentFormat format, const float* values,
                          hn::Vec<moments::Words>& dithers, uint8_t* out) {
  if (format.bits == 16) {
    moments::PackHalves(values, dithers, out);
  } else if (format.is_signed) {
    moments::PackBytes<true>(values, dithers, out);
  } else {
    moments::PackBytes<false>(values, dithers, out);
  }
}

// Returns a vector of a whole group's numbers, from element `at` on.
template <class Tag>
HWY_INLINE hn::Vec<Tag> UnpackVector(MomentFormat format, Tag floats, const uint8_t* group,
                                     size_t at) {
  if (format.bits == 16) {
    const auto* halves = reinterpret_cast<const uint16_t*>(group) + at;
    return Widen(HalfType::kBfloat16, floats, hn::LoadU(hn::Rebind<uint16_t, Tag>(), halves));
  }
  return format.is_signed ? moments::UnpackBytes<true>(floats, group, at)
                          : moments::UnpackBytes<false>(floats, group, at);
}

}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
