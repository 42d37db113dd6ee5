// Holds every optimizer, on every path, to a double-precision reference.

#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "cc/testing/fake_devices.h"
#include "cc/testing/reference_optimizer.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "cc/worker/parameter_server.h"

namespace gradwire {
namespace {

using testing::NamedOptimizer;
using testing::Near;
using Place = absl::FunctionRef<at::Tensor(const at::Tensor&)>;

constexpr int kSteps = 1000;

// What float32 rounding adds up to over that many steps.
constexpr double kFloatTolerance = 5e-5;

double Rate(int step) { return 0.01 / (1 + 0.01 * step); }

// Sizes around each of `boundaries`.
std::vector<int64_t> Around(const std::vector<int64_t>& boundaries) {
  std::vector<int64_t> sizes;
  for (const int64_t size : boundaries) sizes.insert(sizes.end(), {size - 1, size, size + 1});
  return sizes;
}

// Parameters of given sizes, laid end to end, with a seeded gradient each step.
class Problem {
 public:
  explicit Problem(std::vector<int64_t> sizes)
      : sizes_(std::move(sizes)),
        total_(absl::c_accumulate(sizes_, int64_t{0})),
        start_(testing::Random({total_}, 1)),
        noise_(testing::Random({total_ + kSteps}, 2)) {}

  // The weights that the reference ends with, and how far each may rightly be off.
  struct Expected {
    ::testing::AssertionResult Matches(const at::Tensor& actual, double tolerance) const {
      const at::Tensor off = actual.to(at::kDouble) - weights;
      return Near(weights + off - off.clamp(-slack, slack), weights, tolerance);
    }

    at::Tensor weights;
    at::Tensor slack;
  };

  Expected Reference(const Optimizer& optimizer) const {
    const auto* start = start_.const_data_ptr<float>();
    testing::ReferenceOptimizer reference(optimizer, {start, start + total_});
    for (int step = 0; step < kSteps; ++step) {
      reference.Step(noise_.const_data_ptr<float>() + step, Rate(step));
    }
    return {at::tensor(at::ArrayRef(reference.weights())),
            at::tensor(at::ArrayRef(reference.slack()))};
  }

  // Trains weights and gradients that `place` has copied, and joins the weights.
  at::Tensor Train(const Optimizer& optimizer, Place place) const {
    const auto server = ParameterServer::Create(optimizer).value();
    std::vector<at::Tensor> weights;
    for (const at::Tensor& piece : start_.split_with_sizes(sizes_)) {
      const at::Tensor& weight = weights.emplace_back(place(piece).detach().requires_grad_());
      weight.mutable_grad() = place(piece).zero_();
      EXPECT_OK(server->Register(std::to_string(weights.size()), {weight}));
    }
    for (int step = 0; step < kSteps; ++step) {
      const std::vector<at::Tensor> gradients =
          noise_.narrow(0, step, total_).split_with_sizes(sizes_);
      // Adding shows any gradient that the last step left uncleared.
      for (size_t i = 0; i < weights.size(); ++i)
        weights[i].grad().add_(gradients[i].to(weights[i].device()));
      EXPECT_OK(server->Step(Rate(step)));
    }
    for (at::Tensor& weight : weights) weight = weight.detach().cpu();
    return at::cat(weights);
  }

 private:
  std::vector<int64_t> sizes_;
  int64_t total_;
  at::Tensor start_;
  at::Tensor noise_;
};

at::Tensor Contiguous(const at::Tensor& values) { return values.clone(); }

class ReferenceTest : public ::testing::TestWithParam<NamedOptimizer> {
 protected:
  // Tests run side by side, where spinning threads would only get in the way.
  void SetUp() override { at::set_num_threads(1); }

  const Optimizer& optimizer_ = GetParam().optimizer;
  const Problem small_{{1, 5, 33}};
};

TEST_P(ReferenceTest, SimdOnEveryTarget) {
  // Every vector width, a block, and one and two chunks. Together they are more
  // than one thread's cached share, so the pass is cut into chunks.
  const Problem problem(Around({1, 4, 8, 16, 32, 256, 16384, 32768}));
  const Problem::Expected expected = problem.Reference(optimizer_);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_TRUE(expected.Matches(problem.Train(optimizer_, Contiguous), kFloatTolerance))
        << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_P(ReferenceTest, AtenOnStridedTensorsAgreesWithSimd) {
  const at::Tensor strided = small_.Train(optimizer_, testing::Strided);
  EXPECT_TRUE(small_.Reference(optimizer_).Matches(strided, kFloatTolerance));
  // ATen's square root is not always the nearest float.
  EXPECT_TRUE(Near(strided, small_.Train(optimizer_, Contiguous), 2e-6));
}

TEST_P(ReferenceTest, AtenInFloat64) {
  const at::Tensor result =
      small_.Train(optimizer_, [](const at::Tensor& values) { return values.to(at::kDouble); });
  EXPECT_TRUE(Near(result, small_.Reference(optimizer_).weights, 1e-12));
}

TEST_P(ReferenceTest, AtenOnAnotherDevice) {
  const Problem problem({7});
  const at::Tensor result = problem.Train(
      optimizer_, [](const at::Tensor& values) { return values.to(testing::FakeDevice(2)); });
  EXPECT_TRUE(problem.Reference(optimizer_).Matches(result, kFloatTolerance));
}

INSTANTIATE_TEST_SUITE_P(, ReferenceTest, ::testing::ValuesIn(testing::EveryOptimizer()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace gradwire
