#include "cc/kernels/narrow.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/narrow.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

template <class Vector>
HWY_INLINE Vector Within(Vector values, float largest) {
  const hn::DFromV<Vector> d;
  return hn::Clamp(values, hn::Set(d, -largest), hn::Set(d, largest));
}

void ToFloat16Here(const float* values, size_t size, uint16_t* out) {
  ForEachVector(size, [=](auto d, size_t at) HWY_ATTR {
    const hn::Rebind<uint16_t, decltype(d)> bits;
    const auto halves = hn::DemoteTo(hn::Rebind<hwy::float16_t, decltype(d)>(),
                                     Within(hn::LoadU(d, values + at), 65504));
    hn::StoreU(hn::BitCast(bits, halves), bits, out + at);
  });
}

void FromFloat16Here(const uint16_t* halves, size_t size, float* out) {
  ForEachVector(size, [=](auto d, size_t at) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(d)> words;
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, decltype(d)>(), halves + at);
    const auto floats =
        hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(d)>(), bits));
    // Without F16C, Highway makes a finite number of an infinity or a NaN.
    const auto special = hn::Set(words, 0x7C00);
    const auto not_finite = hn::Eq(hn::And(hn::PromoteTo(words, bits), special), special);
    hn::StoreU(hn::IfThenElse(hn::RebindMask(d, not_finite), hn::NaN(d), floats), d, out + at);
  });
}

void ToBfloat16Here(const float* values, size_t size, uint16_t* out) {
  ForEachVector(size, [=](auto d, size_t at) HWY_ATTR {
    const hn::Rebind<uint16_t, decltype(d)> halves;
    const auto rounded = RoundedToBfloat16(Within(hn::LoadU(d, values + at), 0x1.FEp127F));
    hn::StoreU(hn::TruncateTo(halves, hn::ShiftRight<16>(rounded)), halves, out + at);
  });
}

void FromBfloat16Here(const uint16_t* halves, size_t size, float* out) {
  ForEachVector(size, [=](auto d, size_t at) HWY_ATTR {
    const auto words = hn::PromoteTo(hn::RebindToUnsigned<decltype(d)>(),
                                     hn::LoadU(hn::Rebind<uint16_t, decltype(d)>(), halves + at));
    hn::StoreU(hn::BitCast(d, hn::ShiftLeft<16>(words)), d, out + at);
  });
}

IntegerGrid ToIntegersHere(const float* values, size_t size, uint8_t largest, uint8_t* out) {
  constexpr hn::ScalableTag<float> kFloats;
  auto lows = hn::Zero(kFloats);
  auto highs = lows;
  for (size_t at = 0; at < size; at += hn::Lanes(kFloats)) {
    const auto floats = at + hn::Lanes(kFloats) <= size
                            ? hn::LoadU(kFloats, values + at)
                            : hn::LoadN(kFloats, values + at, size - at);
    lows = hn::Min(lows, floats);
    highs = hn::Max(highs, floats);
  }
  const double low = hn::ReduceMin(kFloats, lows);
  const auto scale = static_cast<float>((hn::ReduceMax(kFloats, highs) - low) / largest);
  if (scale < std::numeric_limits<float>::min()) {
    std::fill_n(out, size, 0);
    return {};
  }
  const auto zero = static_cast<uint8_t>(std::min<double>(std::rint(-low / scale), largest));
  ForEachVector(size, [=](auto d, size_t at) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> words;
    const hn::Rebind<uint8_t, decltype(d)> bytes;
    const auto steps = hn::NearestInt(hn::Div(hn::LoadU(d, values + at), hn::Set(d, scale)));
    const auto integers = hn::Min(hn::Add(steps, hn::Set(words, zero)), hn::Set(words, largest));
    hn::StoreU(hn::DemoteTo(bytes, integers), bytes, out + at);
  });
  return {scale, zero};
}

void FromIntegersHere(const uint8_t* integers, size_t size, IntegerGrid grid, float* out) {
  ForEachVector(size, [=](auto d, size_t at) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> words;
    const auto wide =
        hn::PromoteTo(words, hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(), integers + at));
    const auto steps = hn::ConvertTo(d, hn::Sub(wide, hn::Set(words, grid.zero)));
    hn::StoreU(Within(hn::Mul(steps, hn::Set(d, grid.scale)), std::numeric_limits<float>::max()), d,
               out + at);
  });
}

void FromSignsHere(const uint8_t* bits, size_t size, float magnitude, float* out) {
  constexpr hn::CappedTag<float, 8> kFloats;
  size_t at = 0;
  for (; at + hn::Lanes(kFloats) <= size; at += hn::Lanes(kFloats)) {
    const std::array<uint8_t, 8> mask = {static_cast<uint8_t>(bits[at / 8] >> at % 8)};
    hn::StoreU(hn::IfThenElse(hn::LoadMaskBits(kFloats, mask.data()), hn::Set(kFloats, -magnitude),
                              hn::Set(kFloats, magnitude)),
               kFloats, out + at);
  }
  for (; at < size; ++at) out[at] = (bits[at / 8] >> at % 8 & 1) != 0 ? -magnitude : magnitude;
}

size_t RoundToLevelsHere(const float* values, const float* uniforms, size_t size, float norm,
                         int32_t levels, uint32_t position, uint32_t* out) {
  size_t count = 0;
  const auto most = static_cast<float>(levels);
  ForEachVector(size, [=, &count](auto d, size_t at) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> ints;
    const hn::RebindToUnsigned<decltype(d)> words;
    const auto floats = hn::LoadU(d, values + at);
    // Some buckets ahead, so that their norms need not wait for memory.
    __builtin_prefetch(values + at + 2048);
    const auto exact = hn::Mul(hn::Div(hn::Abs(floats), hn::Set(d, norm)), hn::Set(d, most));
    const auto level = hn::ConvertInRangeTo(
        ints, hn::Min(hn::Add(exact, hn::LoadU(d, uniforms + at)), hn::Set(d, most)));
    const auto bits = hn::BitCast(words, floats);
    const auto code = hn::OrAnd(hn::ShiftLeft<17>(hn::BitCast(words, level)),
                                hn::ShiftRight<15>(bits), hn::Set(words, 1 << 16));
    // The offset takes 1 from the level, and adds the position.
    const auto word =
        hn::Add(code, hn::Iota(words, static_cast<uint32_t>(position + at - (1 << 17))));
    // CompressStore is one instruction with AVX-512, but Zen 4 runs that in slow microcode.
    const auto kept = hn::RebindMask(words, hn::Gt(level, hn::Zero(ints)));
    hn::StoreU(hn::Compress(word, kept), words, out + count);
    count += hn::CountTrue(words, kept);
  });
  return count;
}

void SplitWordsHere(const uint32_t* words, size_t count, uint16_t* lows, uint16_t* highs) {
  ForEachVector<uint32_t>(count, [=](auto d, size_t at) HWY_ATTR {
    const hn::Rebind<uint16_t, decltype(d)> halves;
    const auto both = hn::LoadU(d, words + at);
    hn::StoreU(hn::TruncateTo(halves, both), halves, lows + at);
    hn::StoreU(hn::TruncateTo(halves, hn::ShiftRight<16>(both)), halves, highs + at);
  });
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(ToFloat16Here);
HWY_EXPORT(FromFloat16Here);
HWY_EXPORT(ToBfloat16Here);
HWY_EXPORT(FromBfloat16Here);
HWY_EXPORT(ToIntegersHere);
HWY_EXPORT(FromIntegersHere);
HWY_EXPORT(FromSignsHere);
HWY_EXPORT(RoundToLevelsHere);
HWY_EXPORT(SplitWordsHere);

void ToFloat16(const float* values, size_t size, uint16_t* out) {
  HWY_DYNAMIC_DISPATCH(ToFloat16Here)(values, size, out);
}

void FromFloat16(const uint16_t* halves, size_t size, float* out) {
  HWY_DYNAMIC_DISPATCH(FromFloat16Here)(halves, size, out);
}

void ToBfloat16(const float* values, size_t size, uint16_t* out) {
  HWY_DYNAMIC_DISPATCH(ToBfloat16Here)(values, size, out);
}

void FromBfloat16(const uint16_t* halves, size_t size, float* out) {
  HWY_DYNAMIC_DISPATCH(FromBfloat16Here)(halves, size, out);
}

IntegerGrid ToIntegers(const float* values, size_t size, uint8_t largest, uint8_t* out) {
  return HWY_DYNAMIC_DISPATCH(ToIntegersHere)(values, size, largest, out);
}

void FromIntegers(const uint8_t* integers, size_t size, IntegerGrid grid, float* out) {
  HWY_DYNAMIC_DISPATCH(FromIntegersHere)(integers, size, grid, out);
}

void FromSigns(const uint8_t* bits, size_t size, float magnitude, float* out) {
  HWY_DYNAMIC_DISPATCH(FromSignsHere)(bits, size, magnitude, out);
}

size_t RoundToLevels(const float* values, const float* uniforms, size_t size, float norm,
                     int32_t levels, uint32_t position, uint32_t* out) {
  return HWY_DYNAMIC_DISPATCH(RoundToLevelsHere)(values, uniforms, size, norm, levels, position,
                                                 out);
}

void SplitWords(const uint32_t* words, size_t count, uint16_t* lows, uint16_t* highs) {
  HWY_DYNAMIC_DISPATCH(SplitWordsHere)(words, count, lows, highs);
}

}  // namespace gradwire
#endif
