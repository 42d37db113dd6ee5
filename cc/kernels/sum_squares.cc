#include "cc/kernels/sum_squares.h"

#include <algorithm>
#include <array>

#include "absl/base/prefetch.h"
#include "cc/kernels/flush_denormals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/sum_squares.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Element i goes to running sum i % kSums, however many a vector holds.
constexpr size_t kSums = 16;
// The processor's own prefetching stops at the end of each page.
constexpr size_t kAhead = 1024;

double SumSquaresHere(absl::Span<const float* const> terms, size_t begin, size_t end) {
  constexpr hn::ScalableTag<double> kDoubles;
  constexpr hn::Rebind<float, decltype(kDoubles)> kFloats;
  constexpr size_t kLanes = hn::MaxLanes(kDoubles);

  hn::Vec<decltype(kDoubles)> vectors[kSums / kLanes];  // NOLINT(modernize-avoid-c-arrays)
  for (auto& vector : vectors) vector = hn::Zero(kDoubles);
  size_t at = begin;
  for (; at + kSums <= end; at += kSums) {
    hn::Vec<decltype(kFloats)> values[kSums / kLanes];  // NOLINT(modernize-avoid-c-arrays)
    absl::PrefetchToLocalCache(terms[0] + at + kAhead);
    HWY_UNROLL(8)
    for (size_t i = 0; i < kSums / kLanes; ++i)
      values[i] = hn::LoadU(kFloats, terms[0] + at + i * kLanes);
    for (const float* term : terms.subspan(1)) {
      absl::PrefetchToLocalCache(term + at + kAhead);
      HWY_UNROLL(8)
      for (size_t i = 0; i < kSums / kLanes; ++i)
        values[i] = hn::Add(values[i], hn::LoadU(kFloats, term + at + i * kLanes));
    }
    HWY_UNROLL(8)
    for (size_t i = 0; i < kSums / kLanes; ++i) {
      // A float's square is exact in double, so fusing changes nothing.
      const auto wide = hn::PromoteTo(kDoubles, values[i]);
      vectors[i] = hn::MulAdd(wide, wide, vectors[i]);
    }
  }

  std::array<double, kSums> sums{};
  for (size_t i = 0; i < kSums / kLanes; ++i) hn::StoreU(vectors[i], kDoubles, &sums[i * kLanes]);
  for (size_t i = 0; at + i < end; ++i) {
    float value = 0;
    for (const float* term : terms) value += term[at + i];
    sums[i] += static_cast<double>(value) * value;
  }
  double total = 0;
  for (const double sum : sums) total += sum;
  return total;
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(SumSquaresHere);

double SumSquares(absl::Span<const float* const> terms, size_t begin, size_t end) {
  if (terms.empty()) return 0;
  const ScopedFlushDenormals flush;
  return HWY_DYNAMIC_DISPATCH(SumSquaresHere)(terms, begin, end);
}

double SumSquares(HalfType type, absl::Span<const void* const> terms, size_t begin, size_t end) {
  const ScopedFlushDenormals flush;
  alignas(64) std::array<float, 1024> wide;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  double total = 0;
  for (; begin < end; begin += wide.size()) {
    const size_t size = std::min(wide.size(), end - begin);
    SumHalves(type, terms, begin, size, wide.data());
    total += HWY_DYNAMIC_DISPATCH(SumSquaresHere)({wide.data()}, 0, size);
  }
  return total;
}

}  // namespace gradwire
#endif
