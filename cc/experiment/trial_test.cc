#include "cc/experiment/trial.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/experiment/method.h"
#include "cc/experiment/test_bed.h"

namespace gradwire {
namespace {

// Three workers share 32 points unequally.
Problem SmallProblem(double weight_decay = 0) {
  const TestBed bed{Loss::kLeastSquares, Split::kUnlike, 2, 16, 4};
  return Problem::Solve({bed.loss, bed.Draw(1), weight_decay}, /*workers=*/3).value();
}

Curve Train(absl::string_view method, const Training& training, uint64_t seed = 1) {
  return RunTrial(SmallProblem(), training, ParseMethod(method).value(), seed).value();
}

TEST(TrialTest, ExactRunsAreGradientDescentOnAllPoints) {
  const Problem problem = SmallProblem(/*weight_decay=*/0.1);
  const Objective& objective = problem.objective;
  Training training{/*rounds=*/10};
  training.full_gradient = training.float64 = true;
  training.momentum = 0.5;
  const Curve curve = RunTrial(problem, training, {}, 1).value();
  const Curve averaged =
      RunTrial(problem, training, ParseMethod("sgd; average=on").value(), 1).value();
  ASSERT_EQ(curve.samples.size(), 11);

  std::vector<double> weights(5);
  std::vector<double> velocity(5);
  std::vector<double> mean(5);
  for (int round = 1; round <= 10; ++round) {
    std::vector<double> gradient(5);
    for (size_t point = 0; point < 32; ++point)
      objective.AddGradient(point, weights, 1.0 / 32, absl::MakeSpan(gradient));
    for (size_t i = 0; i < 5; ++i) {
      velocity[i] = 0.5 * velocity[i] +
                    (gradient[i] + 0.1 * weights[i]) / (problem.smoothness * std::sqrt(round));
      weights[i] -= velocity[i];
      mean[i] += (weights[i] - mean[i]) / round;
    }
    EXPECT_NEAR(curve.samples[round].excess_loss, problem.ExcessLoss(weights), 1e-12);
    EXPECT_NEAR(averaged.samples[round].excess_loss, problem.ExcessLoss(mean), 1e-12);
  }
}

TEST(TrialTest, CountsTheBytesOfEveryWorker) {
  Training training{/*rounds=*/10};
  const Sample narrow = Train("sgd", training).samples.back();
  training.float64 = true;
  const Sample wide = Train("sgd", training).samples.back();
  // Four more bytes for each of five weights, three workers and ten rounds, and a
  // field in each of the 30 messages that names the type.
  const auto expected = ::testing::AllOf(::testing::Ge(600), ::testing::Le(600 + 30 * 4));
  EXPECT_THAT(wide.bytes_up - narrow.bytes_up, expected);
  EXPECT_THAT(wide.bytes_down - narrow.bytes_down, expected);
}

TEST(TrialTest, TheSeedDecidesTheCurve) {
  for (const char* method : {"sgd", "randmcm; participation=0.5", "topk:0.4"}) {
    const Sample first = Train(method, {/*rounds=*/50}).samples.back();
    const Sample again = Train(method, {/*rounds=*/50}).samples.back();
    EXPECT_EQ(first.excess_loss, again.excess_loss) << method;
    EXPECT_EQ(first.bytes_up, again.bytes_up) << method;
    EXPECT_NE(first.excess_loss, Train(method, {/*rounds=*/50}, 2).samples.back().excess_loss)
        << method;
  }
}

TEST(TrialTest, DivergenceIsAResult) {
  for (const char* method : {"sgd", "artemis", "mcm", "dgc", "topk:0.4", "sign", "fp16"}) {
    for (const double rate : {1e3, 1e40}) {
      Training training{/*rounds=*/200};
      training.rate = rate;
      const Curve curve = Train(method, training);
      EXPECT_TRUE(curve.diverged_by) << method << " at " << rate;
      EXPECT_TRUE(std::isfinite(curve.samples.back().excess_loss)) << method;
    }
    EXPECT_FALSE(Train(method, {/*rounds=*/200, /*batch=*/8}).diverged_by) << method;
  }
}

}  // namespace

}  // namespace gradwire
