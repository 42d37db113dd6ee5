#include "cc/experiment/test_bed.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

namespace gradwire {
namespace {

constexpr double kCorrelation = 0.6;
constexpr double kBias = 2;
constexpr double kNoise = 0.4;
constexpr double kLogisticWeight = 10;

std::vector<double> TrueWeights(const TestBed& bed, size_t worker) {
  const bool flipped = bed.split == Split::kUnlike && 2 * worker >= bed.workers;
  std::vector<double> weights(bed.features, kLogisticWeight);
  for (size_t j = 0; j < weights.size(); ++j) {
    if (bed.loss == Loss::kLeastSquares)
      weights[j] = (j % 2 == 0 ? -1 : 1) * std::exp(-static_cast<double>(j) / 10);
    if (flipped && (j % 2 == 1 || weights.size() == 1)) weights[j] = -weights[j];
  }
  return weights;
}

}  // namespace

Points TestBed::Draw(uint64_t seed) const {
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal;
  std::uniform_real_distribution<double> uniform;
  Points points;
  points.features = features + (loss == Loss::kLeastSquares ? 1 : 0);
  for (size_t worker = 0; worker < workers; ++worker) {
    const std::vector<double> weights = TrueWeights(*this, worker);
    for (size_t point = 0; point < points_each; ++point) {
      double score = 0;
      double x = normal(random);
      for (const double weight : weights) {
        // This recurrence gives features a and b the covariance kCorrelation^|a - b|.
        x = kCorrelation * x + std::sqrt(1 - kCorrelation * kCorrelation) * normal(random);
        points.values.push_back(x);
        score += weight * x;
      }
      if (loss == Loss::kLeastSquares) {
        points.values.push_back(1);
        points.labels.push_back(score + kBias + kNoise * normal(random));
      } else {
        points.labels.push_back(uniform(random) < 1 / (1 + std::exp(-score)) ? 1 : -1);
      }
    }
  }
  return points;
}

Points Deal(const Points& points, Split split, uint64_t seed) {
  std::vector<size_t> order(points.size());
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937_64(seed));
  if (split == Split::kUnlike) {
    std::stable_sort(order.begin(), order.end(),
                     [&](size_t a, size_t b) { return points.labels[a] < points.labels[b]; });
  }
  return Arrange(points, order, /*add_bias=*/true);
}

}  // namespace gradwire
