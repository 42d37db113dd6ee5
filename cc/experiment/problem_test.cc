#include "cc/experiment/problem.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

#include "cc/experiment/test_bed.h"
#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using testing::IsInvalid;

TEST(ProblemTest, SolvesLeastSquaresAsByHand) {
  // The best line through (0, 1), (1, 1), (2, 4) and (3, 4) is 1.2 x + 0.7.
  const Points points{2, {0, 1, 1, 1, 2, 1, 3, 1}, {1, 1, 4, 4}};
  const Problem problem = Problem::Solve({Loss::kLeastSquares, points}, /*workers=*/2).value();
  EXPECT_THAT(problem.best_weights, ElementsAre(DoubleNear(1.2, 1e-9), DoubleNear(0.7, 1e-9)));
  EXPECT_NEAR(problem.least_loss, 0.45, 1e-15);
  EXPECT_NEAR(problem.ExcessLoss({0, 0}), 8.5 - 0.45, 1e-14);
  // The workers' X'X are [1 1; 1 2] and [13 5; 5 2].
  EXPECT_NEAR(problem.smoothness, (std::sqrt(7) + std::sqrt(223)) / 2, 1e-12);
}

TEST(ProblemTest, SolvesLogisticRegressionAsByHand) {
  const Problem problem =
      Problem::Solve({Loss::kLogistic, {1, {1, 1, 1, 1}, {1, 1, 1, -1}}}, 1).value();
  EXPECT_NEAR(problem.best_weights[0], std::log(3), 1e-7);
  EXPECT_NEAR(problem.least_loss, -0.75 * std::log(0.75) - 0.25 * std::log(0.25), 1e-15);
  EXPECT_DOUBLE_EQ(problem.smoothness, 0.25);
}

TEST(ProblemTest, NoNearbyWeightsAreBetter) {
  for (const Loss loss : {Loss::kLeastSquares, Loss::kLogistic}) {
    for (const double weight_decay : {0.0, 0.1}) {
      const Problem problem =
          Problem::Solve({loss, TestBed{loss, Split::kUnlike, 4, 50, 5}.Draw(1), weight_decay}, 4)
              .value();
      for (size_t i = 0; i < problem.best_weights.size(); ++i) {
        for (const double move : {-1e-6, 1e-6}) {
          std::vector<double> weights = problem.best_weights;
          weights[i] += move;
          EXPECT_GT(problem.objective.Value(weights), problem.least_loss);
        }
      }
    }
  }
}

TEST(ProblemTest, TakesRepeatedEmptyAndBadlyScaledFeatures) {
  const Points points{
      4, {0, 0, 0, 1e-6, 1e6, 1e6, 0, 1e-6, 2e6, 2e6, 0, 1e-6, 3e6, 3e6, 0, 1e-6}, {1, 1, 4, 4}};
  EXPECT_NEAR(Problem::Solve({Loss::kLeastSquares, points}, 1).value().least_loss, 0.45, 1e-14);
}

TEST(ProblemTest, FindsTheLowerBoundOfSeparableClasses) {
  EXPECT_LT(Problem::Solve({Loss::kLogistic, {1, {1, -2}, {1, -1}}}, 1).value().least_loss, 1e-16);
  // Only the last point is separable.
  const Points points{2, {1, 0, 1, 0, 1, 1}, {1, -1, 1}};
  EXPECT_NEAR(Problem::Solve({Loss::kLogistic, points}, 1).value().least_loss, 2 * std::log(2) / 3,
              1e-14);
}

TEST(ProblemTest, RefusesDataThatItCannotUse) {
  EXPECT_THAT(Problem::Solve({Loss::kLeastSquares, {1, {1e200}, {1}}}, 1), IsInvalid("overflow"));
  EXPECT_THAT(Problem::Solve({Loss::kLeastSquares, {1, {1}, {0}}}, 1),
              IsInvalid("nothing to learn"));
  EXPECT_THAT(Problem::Solve({Loss::kLeastSquares, {1, {1}, {1}}}, 2),
              IsInvalid("among 2 workers"));
}

TEST(TestBedTest, LeastSquaresHasThePapersDistribution) {
  const Points points = TestBed{Loss::kLeastSquares, Split::kLike, 10, 4000, 3}.Draw(1);
  std::vector<double> covariance(3);
  for (size_t point = 0; point < points.size(); ++point) {
    for (size_t j = 0; j < 3; ++j)
      covariance[j] += points.Row(point)[0] * points.Row(point)[j] / 40000;
  }
  const auto near = [](double value) { return DoubleNear(value, 0.025); };
  EXPECT_THAT(covariance, ElementsAre(near(1), near(0.6), near(0.36)));
  const Problem problem = Problem::Solve({Loss::kLeastSquares, points}, 10).value();
  EXPECT_THAT(problem.best_weights,
              ElementsAre(near(-1), near(std::exp(-0.1)), near(-std::exp(-0.2)), near(2)));
  EXPECT_NEAR(problem.least_loss, 0.4 * 0.4, 0.005);
}

TEST(TestBedTest, UnlikeHalvesHaveOppositeSecondWeights) {
  const Points points = TestBed{Loss::kLogistic, Split::kUnlike, 2, 20000, 2}.Draw(1);
  for (const size_t worker : {0, 1}) {
    std::vector<size_t> own(20000);
    std::iota(own.begin(), own.end(), points.FirstOf(worker, 2));
    EXPECT_THAT(
        Problem::Solve({Loss::kLogistic, Arrange(points, own, false)}, 1).value().best_weights,
        ElementsAre(DoubleNear(10, 1), DoubleNear(worker == 0 ? 10 : -10, 1)));
  }
}

TEST(TestBedTest, DealsAFileShuffledOrByLabel) {
  Points points{1, std::vector<double>(20), {}};
  std::iota(points.values.begin(), points.values.end(), 0);
  points.labels = points.values;
  const Points like = Deal(points, Split::kLike, 1);
  EXPECT_NE(like.labels, points.labels);
  for (size_t i = 0; i < like.size(); ++i) EXPECT_THAT(like.Row(i), ElementsAre(like.labels[i], 1));
  EXPECT_EQ(Deal(like, Split::kUnlike, 1).labels, points.labels);
}

}  // namespace

}  // namespace gradwire
