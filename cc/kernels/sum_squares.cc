#include "cc/kernels/sum_squares.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "absl/container/inlined_vector.h"
#include "cc/kernels/flush_denormals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/sum_squares.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "cc/kernels/halves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

// Element i goes to running sum i % kSums, however many a vector holds.
constexpr size_t kSums = 16;
// Of each piece in turn.
constexpr size_t kStride = 4 * kSums;

using Doubles = hn::ScalableTag<double>;
using Floats = hn::Rebind<float, Doubles>;
constexpr size_t kLanes = hn::MaxLanes(Doubles());
using Sums = std::array<double, kSums>;

// Adds the squares of [begin, end) to `sums`. `load(tag, at)` sums the terms there.
template <class Load>
HWY_INLINE void AddSquares(const Load& load, size_t begin, size_t end, Sums& sums) {
  hn::Vec<Doubles> vectors[kSums / kLanes];  // NOLINT(modernize-avoid-c-arrays)
  HWY_UNROLL(8)
  for (size_t i = 0; i < kSums / kLanes; ++i) vectors[i] = hn::LoadU(Doubles(), &sums[i * kLanes]);
  for (; begin + kSums <= end; begin += kSums) {
    HWY_UNROLL(8)
    for (size_t i = 0; i < kSums / kLanes; ++i) {
      // A float's square is exact in double, so fusing changes nothing.
      const auto wide = hn::PromoteTo(Doubles(), load(Floats(), begin + i * kLanes));
      vectors[i] = hn::MulAdd(wide, wide, vectors[i]);
    }
  }
  HWY_UNROLL(8)
  for (size_t i = 0; i < kSums / kLanes; ++i) hn::StoreU(vectors[i], Doubles(), &sums[i * kLanes]);
  for (size_t i = 0; begin + i < end; ++i) {
    const double value = hn::GetLane(load(hn::CappedTag<float, 1>(), begin + i));
    sums[i] += value * value;
  }
}

template <class Load>
HWY_INLINE void SumPieces(const Load& load, size_t begin, size_t end, size_t piece,
                          double* totals) {
  std::array<Sums, kMostPieces> sums{};
  const size_t pieces = (end - begin + piece - 1) / piece;
  for (size_t done = 0; done < std::min(piece, end - begin); done += kStride) {
    for (size_t i = 0; i < pieces; ++i) {
      const size_t first = begin + i * piece;
      AddSquares(load, first + done, std::min({first + done + kStride, first + piece, end}),
                 sums[i]);
    }
  }
  for (size_t i = 0; i < pieces; ++i)
    totals[i] = std::accumulate(sums[i].begin(), sums[i].end(), 0.0);
}

// `load(tag, array, at)` reads one term.
template <class Load>
HWY_NOINLINE HWY_FLATTEN void SumTerms(Load load, absl::Span<const void* const> terms, size_t begin,
                                       size_t end, size_t piece, double* sums) {
  const auto first = [load, only = terms[0]](auto tag, size_t at)
                         HWY_ATTR { return load(tag, only, at); };
  const auto all = [=](auto tag, size_t at) HWY_ATTR {
    auto sum = first(tag, at);
    for (size_t i = 1; i < terms.size(); ++i) sum = hn::Add(sum, load(tag, terms[i], at));
    return sum;
  };
  terms.size() == 1 ? SumPieces(first, begin, end, piece, sums)
                    : SumPieces(all, begin, end, piece, sums);
}

struct LoadFloats {
  template <class Tag>
  HWY_INLINE auto operator()(Tag tag, const void* array, size_t at) const {
    return hn::LoadU(tag, static_cast<const float*>(array) + at);
  }
};

template <HalfType kType>
struct LoadHalves {
  template <class Tag>
  HWY_INLINE auto operator()(Tag tag, const void* array, size_t at) const {
    return Widen(kType, tag,
                 hn::LoadU(hn::Rebind<uint16_t, Tag>(), static_cast<const uint16_t*>(array) + at));
  }
};

void SumSquaresHere(std::optional<HalfType> half, absl::Span<const void* const> terms, size_t begin,
                    size_t end, size_t piece, double* sums) {
  if (!half) {
    SumTerms(LoadFloats(), terms, begin, end, piece, sums);
  } else if (half == HalfType::kFloat16) {
    SumTerms(LoadHalves<HalfType::kFloat16>(), terms, begin, end, piece, sums);
  } else {
    SumTerms(LoadHalves<HalfType::kBfloat16>(), terms, begin, end, piece, sums);
  }
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(SumSquaresHere);

double SumSquares(absl::Span<const float* const> terms, size_t begin, size_t end) {
  const absl::InlinedVector<const void*, 8> arrays(terms.begin(), terms.end());
  double sum = 0;
  if (!terms.empty() && begin < end)
    SumSquaresOfPieces(std::nullopt, arrays, begin, end, end - begin, &sum);
  return sum;
}

void SumSquaresOfPieces(std::optional<HalfType> half, absl::Span<const void* const> terms,
                        size_t begin, size_t end, size_t piece, double* sums) {
  const ScopedFlushDenormals flush;
  HWY_DYNAMIC_DISPATCH(SumSquaresHere)(half, terms, begin, end, piece, sums);
}

}  // namespace gradwire
#endif
