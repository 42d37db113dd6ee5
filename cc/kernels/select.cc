#include "cc/kernels/select.h"

#include <cstddef>
#include <cstdint>

#include "cc/kernels/array_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/select.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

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

HWY_EXPORT(CountAboveHere);
HWY_EXPORT(SelectKeyHere);

size_t CountAbove(const float* values, size_t size, int32_t key) {
  return HWY_DYNAMIC_DISPATCH(CountAboveHere)(values, size, key);
}

int32_t SelectKey(float* values, size_t size, size_t rank) {
  return HWY_DYNAMIC_DISPATCH(SelectKeyHere)(values, size, rank);
}

}  // namespace gradwire
#endif
