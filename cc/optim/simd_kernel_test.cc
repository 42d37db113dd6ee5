#include "cc/optim/simd_kernel.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <xmmintrin.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "cc/testing/reference_optimizer.h"

namespace gradwire {
namespace {

using testing::NamedOptimizer;

// The memory of one replica, as separate allocations so that a sanitizer sees
// any access past an end.
struct Parameter {
  explicit Parameter(std::vector<float> start)
      : weights(std::move(start)), gradient(weights.size()), state{gradient, gradient, gradient} {}

  void Run(const Optimizer& optimizer, int64_t count, double rate) {
    const std::array<void*, 1> own = {gradient.data()};
    const std::array<void*, 1> values = {weights.data()};
    const std::array<void*, 3> arrays = {state[0].data(), state[1].data(), state[2].data()};
    const SimdJob job{{weights.size(), own, values, arrays, own}, rate, 0};
    RunSimdJobs(optimizer, count, {job}, 0, weights.size());
  }

  std::vector<float> weights;
  std::vector<float> gradient;
  std::array<std::vector<float>, 3> state;
};

std::vector<float> Normal(size_t size) {
  std::mt19937 random(size);
  std::normal_distribution<float> normal;
  std::vector<float> values(size);
  for (float& value : values) value = normal(random);
  return values;
}

template <class Test>
void OnEveryTarget(Test test) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

class SimdKernelFormulaTest : public ::testing::TestWithParam<NamedOptimizer> {};

TEST_P(SimdKernelFormulaTest, GivesTheSameBitsOnEveryTarget) {
  const std::vector<float> noise = Normal(200);
  std::vector<std::vector<float>> results;
  OnEveryTarget([&] {
    Parameter parameter(Normal(67));
    for (int step = 1; step <= 100; ++step) {
      std::copy_n(&noise[step], 67, parameter.gradient.begin());
      parameter.Run(GetParam().optimizer, step, 0.01);
    }
    results.push_back(parameter.weights);
  });
  ASSERT_GE(results.size(), 2);
  for (const std::vector<float>& result : results) EXPECT_EQ(result, results[0]);
}

TEST_P(SimdKernelFormulaTest, KeepsANanInItsOwnElement) {
  OnEveryTarget([&] {
    Parameter parameter({1, 1, 1});
    parameter.gradient = {1, std::numeric_limits<float>::quiet_NaN(), 1};
    parameter.Run(GetParam().optimizer, 1, 0.1);
    EXPECT_TRUE(std::isfinite(parameter.weights[0]));
    EXPECT_TRUE(std::isnan(parameter.weights[1]));
    EXPECT_EQ(parameter.gradient, std::vector<float>(3));
  });
}

INSTANTIATE_TEST_SUITE_P(, SimdKernelFormulaTest, ::testing::ValuesIn(testing::EveryOptimizer()),
                         ::testing::PrintToStringParamName());

TEST(SimdKernelTest, ClipsBothSides) {
  Optimizer optimizer{Sgd{}};
  optimizer.clip = 1;
  Parameter parameter({0, 0});
  parameter.gradient = {5, -5};
  parameter.Run(optimizer, 1, 1);
  EXPECT_EQ(parameter.weights, (std::vector<float>{-1, 1}));
}

TEST(SimdKernelTest, CenteredRmsPropStaysFiniteUnderASteadyGradient) {
  Parameter parameter({0});
  for (int step = 1; step <= 1000; ++step) {
    parameter.gradient = {1.7F};
    parameter.Run({RmsProp{0.9, 0.9, 1e-8, true}}, step, 0.001);
  }
  EXPECT_TRUE(std::isfinite(parameter.weights[0]));
}

TEST(SimdKernelTest, TouchesOnlyItsRange) {
  OnEveryTarget([&] {
    std::vector<float> weights(64, 1);
    std::vector<float> gradient(64, 1);
    const std::array<void*, 1> own = {gradient.data()};
    const std::array<void*, 1> values = {weights.data()};
    RunSimdJobs({Sgd{}}, 1, {SimdJob{{64, own, values, {}, own}, 1, 100}}, 103, 140);
    for (size_t i = 0; i < 64; ++i) {
      const float expected = i >= 3 && i < 40 ? 0 : 1;
      EXPECT_EQ(weights[i], expected) << i;
      EXPECT_EQ(gradient[i], expected) << i;
    }
  });
}

TEST(SimdKernelTest, FlushesDenormalsAndRestoresTheMode) {
  const unsigned before = _mm_getcsr();
  Parameter parameter({0});
  parameter.gradient = {std::numeric_limits<float>::denorm_min()};
  parameter.Run({Sgd{}}, 1, 1);
  EXPECT_EQ(_mm_getcsr(), before);
  EXPECT_EQ(parameter.weights[0], 0);
}

}  // namespace
}  // namespace gradwire
