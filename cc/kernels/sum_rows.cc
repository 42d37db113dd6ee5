#include "cc/kernels/sum_rows.h"

#include <algorithm>

#include "cc/kernels/flush_denormals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/sum_rows.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

size_t SumRowsHere(const RowSum sum, size_t filled) {
  const auto source = [&](size_t i) {
    return sum.from + (sum.from_rows != nullptr ? sum.from_rows[i] : i) * sum.from_stride;
  };
  const auto place = [&](size_t i) { return sum.to_rows != nullptr ? sum.to_rows[i] : i; };
  for (size_t i = 0; i < sum.count; ++i) {
    if (i + kRowsAhead < sum.count) {
      PrefetchRow(source(i + kRowsAhead), sum.width);
      PrefetchRow(sum.to + place(i + kRowsAhead) * sum.to_stride, sum.width);
    }
    const size_t row = place(i);
    for (; filled < row; ++filled) std::fill_n(sum.to + filled * sum.to_stride, sum.width, 0.0F);
    const float* const from = source(i);
    float* const to = sum.to + row * sum.to_stride;
    const float scale = sum.scales != nullptr ? sum.scales[i] : 1;
    if (row == filled) {
      ++filled;
      ForEachVector(sum.width, [=](auto d, size_t at) HWY_ATTR {
        hn::StoreU(hn::Mul(hn::Set(d, scale), hn::LoadU(d, from + at)), d, to + at);
      });
    } else {
      ForEachVector(sum.width, [=](auto d, size_t at) HWY_ATTR {
        const auto term = hn::Mul(hn::Set(d, scale), hn::LoadU(d, from + at));
        hn::StoreU(hn::Add(hn::LoadU(d, to + at), term), d, to + at);
      });
    }
  }
  return filled;
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(SumRowsHere);

size_t SumRows(const RowSum& sum, size_t filled) {
  const ScopedFlushDenormals flush;
  return HWY_DYNAMIC_DISPATCH(SumRowsHere)(sum, filled);
}

}  // namespace gradwire
#endif
