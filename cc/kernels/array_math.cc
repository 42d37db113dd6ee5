#include "cc/kernels/array_math.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/array_math.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> kFloats;
constexpr size_t kLanes = hn::MaxLanes(kFloats);

void AddScaledHere(const float* a, float factor, const float* b, size_t size, float* out) {
  ForEachVector(size, [=](auto d, size_t at) HWY_ATTR {
    const auto term = hn::Mul(hn::Set(d, factor), hn::LoadU(d, b + at));
    hn::StoreU(hn::Add(hn::LoadU(d, a + at), term), d, out + at);
  });
}

void ScaleHere(const float* values, float factor, size_t size, float* out) {
  ForEachVector(size, [=](auto d, size_t at) HWY_ATTR {
    const auto largest = hn::Set(d, std::numeric_limits<float>::max());
    const auto product = hn::Mul(hn::Set(d, factor), hn::LoadU(d, values + at));
    hn::StoreU(hn::Clamp(product, hn::Neg(largest), largest), d, out + at);
  });
}

int32_t LargestKeyHere(const float* values, size_t size) {
  constexpr hn::RebindToSigned<decltype(kFloats)> kKeys;
  auto keys = hn::Zero(kKeys);
  size_t at = 0;
  for (; at + 2 * kLanes <= size; at += 2 * kLanes) {
    keys = hn::Max(keys, hn::Max(Keys(hn::LoadU(kFloats, values + at)),
                                 Keys(hn::LoadU(kFloats, values + at + kLanes))));
  }
  int32_t largest = hn::ReduceMax(kKeys, keys);
  for (; at < size; ++at) largest = std::max(largest, KeyOf(values[at]));
  return largest;
}

// `test(tag, floats)` returns a bit for each lane.
template <class Test>
HWY_INLINE void Mark(const float* values, size_t size, uint64_t* words, Test test) {
  for (; size >= 64; size -= 64, values += 64) {
    uint64_t word = 0;
    HWY_UNROLL(16)
    for (size_t i = 0; i < 64; i += kLanes)
      word |= test(kFloats, hn::LoadU(kFloats, values + i)) << i;
    *words++ = word;
  }
  if (size == 0) return;
  constexpr hn::CappedTag<float, 1> kOne;
  *words = 0;
  for (size_t i = 0; i < size; ++i) *words |= test(kOne, hn::LoadU(kOne, values + i)) << i;
}

void MarkAboveHere(const float* values, size_t size, int32_t key, uint64_t* words) {
  Mark(values, size, words, [key](auto d, auto floats) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> keys;
    return hn::BitsFromMask(keys, hn::Gt(Keys(floats), hn::Set(keys, key)));
  });
}

void MarkNegativeHere(const float* values, size_t size, uint64_t* words) {
  Mark(values, size, words, [](auto d, auto floats) HWY_ATTR {
    return hn::BitsFromMask(d, hn::Lt(floats, hn::Zero(d)));
  });
}

double SumMagnitudesHere(const float* values, size_t size) {
  // Element i goes to running sum i % kSums, however many a vector holds.
  constexpr size_t kSums = 16;
  constexpr hn::ScalableTag<double> kDoubles;
  constexpr hn::Rebind<float, decltype(kDoubles)> kNarrow;
  alignas(64) std::array<double, kSums> sums{};
  size_t at = 0;
  for (; at + kSums <= size; at += kSums) {
    HWY_UNROLL(8)
    for (size_t i = 0; i < kSums; i += hn::MaxLanes(kDoubles)) {
      const auto wide = hn::PromoteTo(kDoubles, hn::Abs(hn::LoadU(kNarrow, values + at + i)));
      hn::Store(hn::Add(hn::Load(kDoubles, &sums[i]), wide), kDoubles, &sums[i]);
    }
  }
  double total = std::accumulate(sums.begin(), sums.end(), 0.0);
  for (; at < size; ++at) total += std::abs(values[at]);
  return total;
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(AddScaledHere);
HWY_EXPORT(ScaleHere);
HWY_EXPORT(LargestKeyHere);
HWY_EXPORT(MarkAboveHere);
HWY_EXPORT(MarkNegativeHere);
HWY_EXPORT(SumMagnitudesHere);

void AddScaled(const float* a, float factor, const float* b, size_t size, float* out) {
  HWY_DYNAMIC_DISPATCH(AddScaledHere)(a, factor, b, size, out);
}

void Scale(const float* values, float factor, size_t size, float* out) {
  HWY_DYNAMIC_DISPATCH(ScaleHere)(values, factor, size, out);
}

int32_t LargestKey(const float* values, size_t size) {
  return HWY_DYNAMIC_DISPATCH(LargestKeyHere)(values, size);
}

void MarkAbove(const float* values, size_t size, int32_t key, uint64_t* words) {
  HWY_DYNAMIC_DISPATCH(MarkAboveHere)(values, size, key, words);
}

void MarkNegative(const float* values, size_t size, uint64_t* words) {
  HWY_DYNAMIC_DISPATCH(MarkNegativeHere)(values, size, words);
}

double SumMagnitudes(const float* values, size_t size) {
  return HWY_DYNAMIC_DISPATCH(SumMagnitudesHere)(values, size);
}

}  // namespace gradwire
#endif
