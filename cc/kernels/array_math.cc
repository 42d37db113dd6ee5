#include "cc/kernels/array_math.h"

#include <algorithm>
#include <array>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/array_math.cc"
#include <hwy/cache_control.h>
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

void AddAndMarkAboveHere(const float* a, float factor, const float* b, size_t size, float* out,
                         bool stream, int32_t key, uint64_t* words) {
  constexpr hn::RebindToSigned<decltype(kFloats)> kKeys;
  stream = stream && hn::IsAligned(kFloats, out);
  size_t at = 0;
  for (; at + 64 <= size; at += 64) {
    uint64_t word = 0;
    HWY_UNROLL(16)
    for (size_t i = at; i < at + 64; i += kLanes) {
      const auto sum = hn::Add(hn::LoadU(kFloats, a + i),
                               hn::Mul(hn::Set(kFloats, factor), hn::LoadU(kFloats, b + i)));
      stream ? hn::Stream(sum, kFloats, out + i) : hn::StoreU(sum, kFloats, out + i);
      word |= hn::BitsFromMask(kKeys, hn::Gt(Keys(sum), hn::Set(kKeys, key))) << (i - at);
    }
    *words++ = word;
  }
  AddScaledHere(a + at, factor, b + at, size - at, out + at);
  MarkAboveHere(out + at, size - at, key, words);
}

void MarkNegativeHere(const float* values, size_t size, uint64_t* words) {
  Mark(values, size, words, [](auto d, auto floats) HWY_ATTR {
    return hn::BitsFromMask(d, hn::Lt(floats, hn::Zero(d)));
  });
}

template <class Tag>
HWY_INLINE double FoldHalves(Tag /*d*/, hn::Vec<Tag> sums) {
  if constexpr (hn::MaxLanes(Tag()) == 1) {
    return hn::GetLane(sums);
  } else {
    const hn::Half<Tag> half;
    return FoldHalves(half, hn::Add(hn::LowerHalf(half, sums), hn::UpperHalf(half, sums)));
  }
}

// Element i goes to running sum i % kSums, however many a vector holds, and the
// sums are then folded in halves. `add(sums, doubles)` returns the new sums.
template <class Add>
HWY_INLINE double Sum(const float* values, size_t size, Add add) {
  constexpr size_t kSums = 32;
  constexpr hn::ScalableTag<double> kDoubles;
  constexpr hn::Rebind<float, decltype(kDoubles)> kNarrow;
  constexpr size_t kWidth = hn::MaxLanes(kDoubles);
  hn::Vec<decltype(kDoubles)> sums[kSums / kWidth];  // NOLINT(modernize-avoid-c-arrays)
  HWY_UNROLL(16)
  for (auto& sum : sums) sum = hn::Zero(kDoubles);
  std::array<float, kSums> padded;
  for (size_t at = 0; at < size; at += kSums) {
    const float* terms = values + at;
    if (HWY_UNLIKELY(size - at < kSums)) {
      padded.fill(0);
      std::copy_n(terms, size - at, padded.data());
      terms = padded.data();
    }
    HWY_UNROLL(16)
    for (size_t i = 0; i < kSums / kWidth; ++i) {
      sums[i] = add(sums[i], hn::PromoteTo(kDoubles, hn::LoadU(kNarrow, terms + i * kWidth)));
    }
  }
  HWY_UNROLL(4)
  for (size_t half = kSums / kWidth / 2; half > 0; half /= 2) {
    HWY_UNROLL(8)
    for (size_t i = 0; i < half; ++i) sums[i] = hn::Add(sums[i], sums[half + i]);
  }
  return FoldHalves(kDoubles, sums[0]);
}

double SumMagnitudesHere(const float* values, size_t size) {
  return Sum(values, size,
             [](auto sums, auto each) HWY_ATTR { return hn::Add(sums, hn::Abs(each)); });
}

double SumSquaredMagnitudesHere(const float* values, size_t size) {
  // A float's square is exact in double, so fusing changes nothing.
  return Sum(values, size,
             [](auto sums, auto each) HWY_ATTR { return hn::MulAdd(each, each, sums); });
}

size_t CountAboveHere(const float* values, size_t size, int32_t key) {
  size_t count = 0;
  ForEachVector(size, [=, &count](auto d, size_t at) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> keys;
    count += hn::CountTrue(keys, hn::Gt(Keys(hn::LoadU(d, values + at)), hn::Set(keys, key)));
  });
  return count;
}

// Moves the values whose keys are from `low` to `high` to the front.
void KeepBetween(float* values, size_t size, int32_t low, int32_t high) {
  size_t count = 0;
  ForEachVector(size, [=, &count](auto d, size_t at) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> ints;
    const auto keys = Keys(hn::LoadU(d, values + at));
    const auto kept = hn::And(hn::Ge(keys, hn::Set(ints, low)), hn::Le(keys, hn::Set(ints, high)));
    hn::StoreU(hn::BitCast(d, hn::Compress(keys, kept)), d, values + count);
    count += hn::CountTrue(ints, kept);
  });
}

// Halves the range of keys, so ties cost no more than any other values do.
int32_t SelectKeyHere(float* values, size_t size, size_t rank) {
  int32_t low = 0;
  int32_t high = LargestKey(values, size);
  // Of the values, so many are beyond the range at its top, and so many are in it.
  size_t beyond = 0;
  for (size_t inside = size; low < high;) {
    const int32_t middle = low + (high - low) / 2;
    const size_t upper = CountAboveHere(values, size, middle) - beyond;
    if (upper >= rank) {
      low = middle + 1;
      inside = upper;
    } else {
      high = middle;
      beyond += upper;
      rank -= upper;
      inside -= upper;
    }
    if (inside > size / 2) continue;
    KeepBetween(values, size, low, high);
    size = inside;
    beyond = 0;
  }
  return low;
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
HWY_EXPORT(AddAndMarkAboveHere);
HWY_EXPORT(MarkNegativeHere);
HWY_EXPORT(SumMagnitudesHere);
HWY_EXPORT(SumSquaredMagnitudesHere);
HWY_EXPORT(CountAboveHere);
HWY_EXPORT(SelectKeyHere);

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

void AddAndMarkAbove(const float* a, float factor, const float* b, size_t size, float* out,
                     bool stream, int32_t key, uint64_t* words) {
  HWY_DYNAMIC_DISPATCH(AddAndMarkAboveHere)(a, factor, b, size, out, stream, key, words);
}

void EndStreaming() { hwy::FlushStream(); }

void MarkNegative(const float* values, size_t size, uint64_t* words) {
  HWY_DYNAMIC_DISPATCH(MarkNegativeHere)(values, size, words);
}

double SumMagnitudes(const float* values, size_t size) {
  return HWY_DYNAMIC_DISPATCH(SumMagnitudesHere)(values, size);
}

double SumSquaredMagnitudes(const float* values, size_t size) {
  return HWY_DYNAMIC_DISPATCH(SumSquaredMagnitudesHere)(values, size);
}

size_t CountAbove(const float* values, size_t size, int32_t key) {
  return HWY_DYNAMIC_DISPATCH(CountAboveHere)(values, size, key);
}

int32_t SelectKey(float* values, size_t size, size_t rank) {
  return HWY_DYNAMIC_DISPATCH(SelectKeyHere)(values, size, rank);
}

}  // namespace gradwire
#endif
