#include "cc/kernels/winograd.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/kernels/winograd.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cc/kernels/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

// Where the polynomials are evaluated, besides infinity. These keep rounding errors small.
constexpr std::array<double, 5> kPoints = {0, 1, -1, 2, -0.5};

// A transform applies one of these to each axis.
struct Matrix {
  constexpr Matrix Transposed() const {
    Matrix other{columns, rows};
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) other.at[j][i] = at[i][j];
    }
    return other;
  }

  int rows;
  int columns;
  std::array<std::array<double, 6>, 6> at = {};
};

// Evaluates a polynomial of `terms` coefficients at each point.
constexpr Matrix Powers(int points, int terms) {
  Matrix matrix{points, terms};
  for (int i = 0; i + 1 < points; ++i) {
    matrix.at[i][0] = 1;
    for (int j = 1; j < terms; ++j) matrix.at[i][j] = matrix.at[i][j - 1] * kPoints[i];
  }
  matrix.at[points - 1][terms - 1] = 1;
  return matrix;
}

// Row i is the polynomial whose roots are all the finite points but point i.
constexpr Matrix Roots(int points) {
  Matrix matrix{points, points};
  for (int i = 0; i < points; ++i) {
    auto& row = matrix.at[i];
    row[0] = 1;
    for (int root = 0; root + 1 < points; ++root) {
      for (int j = points - 1; j >= 0 && root != i; --j)
        row[j] = (j > 0 ? row[j - 1] : 0) - kPoints[root] * row[j];
    }
  }
  return matrix;
}

// The filter takes the divisors of Lagrange's interpolation.
constexpr Matrix DividedPowers(int points) {
  Matrix matrix = Powers(points, 3);
  for (int i = 0; i + 1 < points; ++i) {
    for (int other = 0; other + 1 < points; ++other) {
      for (int j = 0; j < 3 && other != i; ++j) matrix.at[i][j] /= kPoints[i] - kPoints[other];
    }
  }
  return matrix;
}

constexpr Matrix MatrixOf(Winograd kind, int side) {
  const int points = side + 2;
  return std::array{Roots(points), DividedPowers(points), Powers(points, side).Transposed(),
                    Powers(points, side),
                    DividedPowers(points).Transposed()}[static_cast<size_t>(kind)];
}

constexpr hn::ScalableTag<float> kFloats;
using Line = std::array<hn::Vec<decltype(kFloats)>, 6>;

// The loops unroll, which leaves only the factors that are not 0.
template <Winograd kKind, int kSide>
HWY_INLINE Line Times(const Line& line) {
  constexpr Matrix kMatrix = MatrixOf(kKind, kSide);
  Line sums;
  HWY_UNROLL(6)
  for (int i = 0; i < kMatrix.rows; ++i) {
    bool is_first = true;
    HWY_UNROLL(6)
    for (int j = 0; j < kMatrix.columns; ++j) {
      if (kMatrix.at[i][j] == 0) continue;
      const auto factor = hn::Set(kFloats, static_cast<float>(kMatrix.at[i][j]));
      sums[i] = is_first ? hn::Mul(factor, line[j]) : hn::MulAdd(factor, line[j], sums[i]);
      is_first = false;
    }
  }
  return sums;
}

template <Winograd kKind, int kSide>
void TransformAs(const Square<const float>& from, const Square<float>& to, size_t channels) {
  constexpr int kFrom = MatrixOf(kKind, kSide).columns;
  constexpr int kTo = MatrixOf(kKind, kSide).rows;
  for (size_t next = 0; next < channels; next += hn::Lanes(kFloats)) {
    // The last vector may overlap the one before.
    const size_t at = std::min(next, channels - hn::Lanes(kFloats));
    std::array<Line, kTo> halfway;
    for (int j = 0; j < kFrom; ++j) {
      Line column;
      HWY_UNROLL(6)
      for (int i = 0; i < kFrom; ++i) column[i] = hn::LoadU(kFloats, from[i * kFrom + j] + at);
      const Line sums = Times<kKind, kSide>(column);
      HWY_UNROLL(6)
      for (int i = 0; i < kTo; ++i) halfway[i][j] = sums[i];
    }
    for (int i = 0; i < kTo; ++i) {
      const Line sums = Times<kKind, kSide>(halfway[i]);
      HWY_UNROLL(6)
      for (int j = 0; j < kTo; ++j) hn::StoreU(sums[j], kFloats, to[i * kTo + j] + at);
    }
  }
}

template <int kSide>
constexpr std::array kTransforms = {
    TransformAs<Winograd::kInputToPoints, kSide>, TransformAs<Winograd::kFilterToPoints, kSide>,
    TransformAs<Winograd::kPointsToOutput, kSide>, TransformAs<Winograd::kOutputToPoints, kSide>,
    TransformAs<Winograd::kPointsToFilter, kSide>};

void TransformHere(Winograd kind, int side, const Square<const float>& from,
                   const Square<float>& to, size_t channels) {
  (side == 3 ? kTransforms<3> : kTransforms<4>)[static_cast<size_t>(kind)](from, to, channels);
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(TransformHere);

void Transform(Winograd kind, int side, const Square<const float>& from, const Square<float>& to,
               size_t channels) {
  HWY_DYNAMIC_DISPATCH(TransformHere)(kind, side, from, to, channels);
}

}  // namespace gradwire
#endif
