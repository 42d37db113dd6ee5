#include "cc/local/local.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/local/push.h"
#include "cc/optim/optimizer.h"
#include "cc/testing/fake_devices.h"
#include "cc/testing/reference_optimizer.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::AllZero;
using testing::Equal;
using testing::Floats;
using testing::IsInvalid;
using testing::Random;
using testing::Trainable;
using Tensors = std::vector<at::Tensor>;

// Trains three replicas of `size` elements, and returns the last.
at::Tensor TrainReplicas(const Optimizer& optimizer, int64_t size, bool fuses = true) {
  Local local(optimizer);
  const ParameterId id = local.shard().Declare("w").value();
  const at::Tensor start = Random({size}, 0);
  const Tensors replicas = {Trainable(start), Trainable(start), Trainable(start)};
  for (int step = 1; step <= 4; ++step) {
    for (int i = 0; i < 3; ++i) replicas[i].mutable_grad() = Random({size}, 3 * step + i);
    EXPECT_OK(local.Step({{id, 0.01, replicas}}, {step}, fuses, [&](Push push) {
      absl::StatusOr<StepResult> result = local.shard().Prepare(push, {step});
      EXPECT_OK(local.shard().Commit());
      return result;
    }));
    for (const at::Tensor& replica : replicas) {
      EXPECT_TRUE(Equal(replica, replicas[0]));
      EXPECT_TRUE(AllZero(replica.grad()));
    }
  }
  return replicas[2];
}

TEST(LocalPathsTest, TheFusedPassGivesTheBitsOfTheUnfusedOne) {
  for (const auto& [name, optimizer] : testing::EveryOptimizer()) {
    EXPECT_TRUE(
        Equal(TrainReplicas(optimizer, 1003), TrainReplicas(optimizer, 1003, /*fuses=*/false)))
        << name;
  }
}

TEST(LocalPathsTest, TheNumberOfThreadsChangesNoBit) {
  // Even shares at the first size, and chunks at the second.
  for (const int64_t size : {70'001, 500'009}) {
    Tensors results;
    for (const int threads : {1, 2, 3}) {
      at::set_num_threads(threads);
      results.push_back(TrainReplicas({Adam{}}, size));
      EXPECT_TRUE(Equal(results.back(), results[0])) << threads;
    }
  }
}

class LocalTest : public ::testing::Test {
 protected:
  // Steps `a` with these tensors, after `b`, which is in order.
  absl::Status StepWith(const Tensors& weights, const Tensors& gradients = {}) {
    return local_.Step({{b_, 1, {&good_, 1}}, {a_, 1, weights, gradients}}, {1}).status();
  }

  void ExpectRefused(const Tensors& weights, const Tensors& gradients, const std::string& text) {
    EXPECT_THAT(StepWith(weights, gradients), IsInvalid(text));
    EXPECT_TRUE(Equal(good_, Floats({1, 2})));
    EXPECT_TRUE(Equal(good_.grad(), Floats({1, 1})));
  }

  Local local_{{Sgd{0.5}}};
  ParameterId a_ = local_.shard().Declare("a").value();
  ParameterId b_ = local_.shard().Declare("b").value();
  at::Tensor good_ = Trainable(Floats({1, 2}), Floats({1, 1}));
};

TEST_F(LocalTest, SumsGivenGradientsAndClearsOnlyTheWeightsOwn) {
  const at::Tensor weight = Trainable(Floats({10, 10}), Floats({100, 100}));
  const Tensors gradients = {Floats({1, 2}), Floats({3, 4})};
  ASSERT_OK(StepWith({weight}, gradients));
  EXPECT_TRUE(Equal(weight, Floats({6, 4})));
  EXPECT_TRUE(AllZero(weight.grad()));
  EXPECT_TRUE(Equal(gradients[0], Floats({1, 2})));
}

TEST_F(LocalTest, LeavesGivenGradientsAloneWhenItSumsWithAten) {
  const at::Tensor weight = testing::Strided(Floats({10, 10}));
  const Tensors gradients = {Floats({1, 2}), Floats({3, 4}).to(at::kDouble)};
  ASSERT_OK(StepWith({weight}, gradients));
  EXPECT_TRUE(Equal(weight, Floats({6, 4})));
  EXPECT_TRUE(Equal(gradients[0], Floats({1, 2})));
}

TEST_F(LocalTest, CountsTheGradientOfAnAliasedReplicaOnce) {
  const at::Tensor weight = Trainable(Floats({10}), Floats({1}));
  ASSERT_OK(StepWith({weight, weight}));
  EXPECT_TRUE(Equal(weight, Floats({9})));
}

TEST_F(LocalTest, UpdatesTiedParametersOnce) {
  ASSERT_OK(StepWith({good_}));
  EXPECT_TRUE(Equal(good_, Floats({0, 1})));
}

TEST_F(LocalTest, SumsTheGradientsOfTwoTensorsOnTheSameMemory) {
  const at::Tensor alias = good_.detach().requires_grad_();
  alias.mutable_grad() = Floats({2, 2});
  ASSERT_OK(StepWith({alias}));
  EXPECT_TRUE(Equal(good_, Floats({-2, -1})));
  EXPECT_TRUE(AllZero(alias.grad()));
}

TEST_F(LocalTest, TrainsViewsThatInterleaveWithoutTouching) {
  const at::Tensor matrix = at::zeros({2, 2});
  const Tensors columns = matrix.unbind(1);
  const Tensors gradient = {Floats({1, 2})};
  ASSERT_OK(local_.Step(
      {{a_, 1, {columns.data(), 1}, gradient}, {b_, 2, {&columns[1], 1}, gradient}}, {1}));
  EXPECT_TRUE(Equal(matrix.flatten(), Floats({-1, -2, -2, -4})));
}

TEST_F(LocalTest, ARefusedStepChangesNothing) {
  const at::Tensor two = Floats({1, 2});
  ExpectRefused({}, {}, "parameter \"a\": it has no replicas");
  ExpectRefused({at::Tensor()}, {}, "undefined");
  ExpectRefused({two}, {at::Tensor()}, "undefined");
  ExpectRefused({two.to(at::kLong)}, {}, "a weight is int64");
  ExpectRefused({two}, {two.to(at::kInt)}, "a gradient is int32");
  ExpectRefused({two}, {Floats({1})}, "the shape [1], but the weight has [2]");
  ExpectRefused({two, Floats({1})}, {}, "float32 [2] and float32 [1]");
  ExpectRefused({two, two.to(at::kDouble)}, {}, "float32 [2] and float64 [2]");
  ExpectRefused({two.to_sparse()}, {}, "must be dense");
  ExpectRefused({two.to(at::kMeta)}, {}, "meta");
  ExpectRefused({Floats({1}).expand({2})}, {}, "broadcast view");
  ExpectRefused({good_.detach().narrow(0, 1, 1)}, {}, R"("b" and "a" overlap)");
  const at::Tensor inference = [] {
    const c10::InferenceMode mode;
    return Floats({1, 2});
  }();
  ExpectRefused({inference}, {}, "inference mode");

  // The momentum is still zero.
  ASSERT_OK(StepWith({two}));
  EXPECT_TRUE(Equal(good_, Floats({0, 1})));
}

TEST_F(LocalTest, StateFollowsAParameterToAnotherDevice) {
  at::Tensor weight = Floats({10});
  for (const at::Device device :
       {at::Device(at::kCPU), testing::FakeDevice(1), at::Device(at::kCPU)}) {
    weight = weight.to(device);
    ASSERT_OK(StepWith({weight}, {Floats({4})}));
  }
  EXPECT_TRUE(Equal(weight, Floats({10 - 4 - 6 - 7})));
}

TEST_F(LocalTest, HoldsNoTensorBetweenSteps) {
  const at::Tensor strided = testing::Strided(Floats({1, 2}));
  ASSERT_OK(StepWith({strided}));
  EXPECT_EQ(strided.use_count(), 1);
  EXPECT_EQ(good_.use_count(), 1);
  EXPECT_EQ(good_.grad().use_count(), 1);
}

}  // namespace
}  // namespace gradwire
