#include "cc/experiment/objective.h"

#include <algorithm>

namespace gradwire {
namespace {

double Dot(absl::Span<const double> a, absl::Span<const double> b) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double Softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

}  // namespace

double Objective::Value(absl::Span<const double> weights) const {
  // Kahan's sum, since an excess loss is the difference of two that are nearly equal.
  double sum = 0;
  double rounding = 0;
  for (size_t point = 0; point < points.size(); ++point) {
    const double score = Dot(points.Row(point), weights);
    const double label = points.labels[point];
    const double term = (loss == Loss::kLeastSquares ? (score - label) * (score - label)
                                                     : Softplus(-label * score)) -
                        rounding;
    const double next = sum + term;
    rounding = (next - sum) - term;
    sum = next;
  }
  return sum / static_cast<double>(points.size()) + weight_decay / 2 * Dot(weights, weights);
}

void Objective::AddGradient(size_t point, absl::Span<const double> weights, double scale,
                            absl::Span<double> gradient) const {
  const absl::Span<const double> row = points.Row(point);
  const double score = Dot(row, weights);
  const double label = points.labels[point];
  scale *= loss == Loss::kLeastSquares ? 2 * (score - label) : -label * Sigmoid(-label * score);
#pragma omp simd
  for (size_t i = 0; i < row.size(); ++i) gradient[i] += scale * row[i];
}

double Objective::Curvature(size_t point, absl::Span<const double> weights) const {
  if (loss == Loss::kLeastSquares) return MostCurvature();
  const double score = Dot(points.Row(point), weights);
  return Sigmoid(score) * Sigmoid(-score);
}

}  // namespace gradwire
