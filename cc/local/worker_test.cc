#include "cc/local/worker.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cc/local/fused_shard.h"
#include "cc/local/fused_updater.h"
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

// Makes the worker reduce, broadcast and clear by itself, as for a remote shard.
class UnfusedUpdater : public FusedUpdater {
 public:
  using FusedUpdater::FusedUpdater;
  bool Fuses() const override { return false; }
};

std::unique_ptr<Worker> LocalWorker(const Optimizer& optimizer) {
  return std::make_unique<Worker>(
      std::make_unique<FusedUpdater>(FusedShard::Create(optimizer).value()));
}

// Trains three replicas of `size` elements, and returns the last.
at::Tensor TrainReplicas(Worker& worker, int64_t size) {
  const ParameterId id = worker.Declare("w").value();
  const at::Tensor start = Random({size}, 0);
  const Tensors replicas = {Trainable(start), Trainable(start), Trainable(start)};
  for (int step = 1; step <= 4; ++step) {
    for (int i = 0; i < 3; ++i) replicas[i].mutable_grad() = Random({size}, 3 * step + i);
    EXPECT_OK(worker.Step({{id, 0.01, replicas}}, step));
    for (const at::Tensor& replica : replicas) {
      EXPECT_TRUE(Equal(replica, replicas[0]));
      EXPECT_TRUE(AllZero(replica.grad()));
    }
  }
  return replicas[2];
}

TEST(WorkerPathsTest, TheFusedPassGivesTheBitsOfTheUnfusedOne) {
  for (const auto& [name, optimizer] : testing::EveryOptimizer()) {
    Worker unfused(std::make_unique<UnfusedUpdater>(FusedShard::Create(optimizer).value()));
    EXPECT_TRUE(Equal(TrainReplicas(*LocalWorker(optimizer), 1003), TrainReplicas(unfused, 1003)))
        << name;
  }
}

TEST(WorkerPathsTest, TheNumberOfThreadsChangesNoBit) {
  // Even shares at the first size, and chunks at the second.
  for (const int64_t size : {70'001, 500'009}) {
    Tensors results;
    for (const int threads : {1, 2, 3}) {
      at::set_num_threads(threads);
      results.push_back(TrainReplicas(*LocalWorker({Adam{}}), size));
      EXPECT_TRUE(Equal(results.back(), results[0])) << threads;
    }
  }
}

class WorkerTest : public ::testing::Test {
 protected:
  // Steps `a` with these tensors, after `b`, which is in order.
  absl::Status StepWith(const Tensors& weights, const Tensors& gradients = {}) {
    return worker_->Step({{b_, 1, {&good_, 1}}, {a_, 1, weights, gradients}}, 1).status();
  }

  void ExpectRefused(const Tensors& weights, const Tensors& gradients, const std::string& text) {
    EXPECT_THAT(StepWith(weights, gradients), IsInvalid(text));
    EXPECT_TRUE(Equal(good_, Floats({1, 2})));
    EXPECT_TRUE(Equal(good_.grad(), Floats({1, 1})));
  }

  std::unique_ptr<Worker> worker_ = LocalWorker({Sgd{0.5}});
  ParameterId a_ = worker_->Declare("a").value();
  ParameterId b_ = worker_->Declare("b").value();
  at::Tensor good_ = Trainable(Floats({1, 2}), Floats({1, 1}));
};

TEST_F(WorkerTest, SumsGivenGradientsAndClearsOnlyTheWeightsOwn) {
  const at::Tensor weight = Trainable(Floats({10, 10}), Floats({100, 100}));
  const Tensors gradients = {Floats({1, 2}), Floats({3, 4})};
  ASSERT_OK(StepWith({weight}, gradients));
  EXPECT_TRUE(Equal(weight, Floats({6, 4})));
  EXPECT_TRUE(AllZero(weight.grad()));
  EXPECT_TRUE(Equal(gradients[0], Floats({1, 2})));
}

TEST_F(WorkerTest, LeavesGivenGradientsAloneWhenItSumsWithAten) {
  const at::Tensor weight = testing::Strided(Floats({10, 10}));
  const Tensors gradients = {Floats({1, 2}), Floats({3, 4}).to(at::kDouble)};
  ASSERT_OK(StepWith({weight}, gradients));
  EXPECT_TRUE(Equal(weight, Floats({6, 4})));
  EXPECT_TRUE(Equal(gradients[0], Floats({1, 2})));
}

TEST_F(WorkerTest, CountsTheGradientOfAnAliasedReplicaOnce) {
  const at::Tensor weight = Trainable(Floats({10}), Floats({1}));
  ASSERT_OK(StepWith({weight, weight}));
  EXPECT_TRUE(Equal(weight, Floats({9})));
}

TEST_F(WorkerTest, UpdatesTiedParametersOnce) {
  ASSERT_OK(StepWith({good_}));
  EXPECT_TRUE(Equal(good_, Floats({0, 1})));
}

TEST_F(WorkerTest, SumsTheGradientsOfTwoTensorsOnTheSameMemory) {
  const at::Tensor alias = good_.detach().requires_grad_();
  alias.mutable_grad() = Floats({2, 2});
  ASSERT_OK(StepWith({alias}));
  EXPECT_TRUE(Equal(good_, Floats({-2, -1})));
  EXPECT_TRUE(AllZero(alias.grad()));
}

TEST_F(WorkerTest, TrainsViewsThatInterleaveWithoutTouching) {
  const at::Tensor matrix = at::zeros({2, 2});
  const Tensors columns = matrix.unbind(1);
  const Tensors gradient = {Floats({1, 2})};
  ASSERT_OK(worker_->Step(
      {{a_, 1, {columns.data(), 1}, gradient}, {b_, 2, {&columns[1], 1}, gradient}}, 1));
  EXPECT_TRUE(Equal(matrix.flatten(), Floats({-1, -2, -2, -4})));
}

TEST_F(WorkerTest, ARefusedStepChangesNothing) {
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

TEST_F(WorkerTest, StateFollowsAParameterToAnotherDevice) {
  at::Tensor weight = Floats({10});
  for (const at::Device device :
       {at::Device(at::kCPU), testing::FakeDevice(1), at::Device(at::kCPU)}) {
    weight = weight.to(device);
    ASSERT_OK(StepWith({weight}, {Floats({4})}));
  }
  EXPECT_TRUE(Equal(weight, Floats({10 - 4 - 6 - 7})));
}

TEST_F(WorkerTest, HoldsNoTensorBetweenSteps) {
  const at::Tensor strided = testing::Strided(Floats({1, 2}));
  ASSERT_OK(StepWith({strided}));
  EXPECT_EQ(strided.use_count(), 1);
  EXPECT_EQ(good_.use_count(), 1);
  EXPECT_EQ(good_.grad().use_count(), 1);
}

}  // namespace
}  // namespace gradwire
