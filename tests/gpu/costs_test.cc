// What a step asks of its devices. Only the simulated ones can count that.

#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "cc/device/bucket.h"
#include "cc/testing/fake_devices.h"
#include "cc/testing/job.h"
#include "cc/testing/reference_optimizer.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "tests/gpu/cards.h"

namespace gradwire::testing {
namespace {

struct Model {
  int tensors = 50;
  int64_t size = 100;
  std::vector<at::Device> devices = {Card(1)};
  at::ScalarType type = at::kFloat;
  int buffers = 0;
};

// Returns the counts of the third step, when all state has been made.
DeviceCounts CostOf(const Model& model, const Optimizer& optimizer,
                    const RunOptions& options = {}) {
  const auto server = ParameterServer::Create(optimizer, options).value();
  std::vector<at::Tensor> all;
  for (int i = 0; i < model.tensors + model.buffers; ++i) {
    std::vector<at::Tensor> replicas;
    replicas.reserve(model.devices.size());
    for (const at::Device device : model.devices)
      replicas.push_back(at::ones({model.size}, at::TensorOptions(model.type).device(device))
                             .requires_grad_(i < model.tensors));
    if (i < model.tensors) all.insert(all.end(), replicas.begin(), replicas.end());
    EXPECT_OK(i < model.tensors ? server->Register(std::to_string(i), replicas)
                                : server->RegisterBuffer(std::to_string(i), replicas));
  }
  EXPECT_OK(server->Resume());
  for (const at::Tensor& each : all) each.mutable_grad() = at::ones({model.size}, each.options());
  DeviceCounts counts;
  for (int step = 1; step <= 3; ++step) {
    for (const at::Tensor& each : all) each.grad().copy_(Random({model.size}, step));
    EXPECT_EQ(TakeDeviceCounts().races, 0);
    EXPECT_OK(server->Step(0.01 / step));
    counts = TakeDeviceCounts();
    EXPECT_EQ(counts.races, 0);
    EXPECT_EQ(counts.stray_events, 0);
  }
  EXPECT_EQ(counts.pageable_copies, 0);
  return counts;
}

RunOptions Unchecked() {
  RunOptions options;
  options.check_finite = false;
  return options;
}

GRADWIRE_CARD_SUITE(Costs);

TEST_P(Costs, AnUncheckedStepOfAdamIsOneKernelOrOneFusedOperator) {
  const DeviceCounts counts = CostOf({}, {Adam{}}, Unchecked());
  // ATen also fills a scalar, and zeroes the gradients.
  EXPECT_EQ(counts.launches, HasOwnKernel() ? 1 : 3);
  EXPECT_EQ(counts.waits + counts.copies_to_host + counts.copies_from_host, 0);
  EXPECT_LE(counts.peak_bytes, HasOwnKernel() ? 0 : 4);
}

TEST_P(Costs, ReplicasOnOneCardAddNoLaunchToTheKernel) {
  EXPECT_EQ(CostOf({50, 100, {Card(), Card(), Card()}}, {Adam{}}, Unchecked()).launches,
            HasOwnKernel() ? 1 : 8);
}

TEST_P(Costs, TheCheckAndTheClipCostOneCopyAndNoWait) {
  RunOptions options;
  options.clip_global_norm = 1;
  const DeviceCounts counts = CostOf({}, {Adam{}}, options);
  EXPECT_EQ(counts.launches, HasOwnKernel() ? 15 : 21);
  EXPECT_EQ(counts.waits, 0);
  EXPECT_EQ(counts.copies_to_host, 1);
  EXPECT_EQ(counts.copies_from_host, 0);
}

TEST_P(Costs, NoOptimizerWaitsOrLaunchesMoreForMoreTensors) {
  for (const auto& [name, optimizer] : EveryOptimizer()) {
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
      const DeviceCounts few = CostOf({3, 100, {Card()}, type, 2}, optimizer);
      const DeviceCounts many = CostOf({30, 100, {Card()}, type, 20}, optimizer);
      EXPECT_EQ(many.launches, few.launches) << name << " in " << type;
      EXPECT_EQ(many.waits, 0) << name << " in " << type;
    }
  }
}

TEST_P(Costs, TemporariesDoNotGrowWithTheModel) {
  const auto peak = [](int tensors) {
    return CostOf({tensors, kBucketElements, {Card()}, at::kBFloat16}, {Adagrad{}}, Unchecked())
        .peak_bytes;
  };
  const int64_t small = peak(1);
  EXPECT_EQ(peak(2), small);
  EXPECT_LE(small, HasOwnKernel() ? 0 : 6 * sizeof(float) * kBucketElements);
}

TEST_P(Costs, FourCardsExchangeSixCopiesInTwoRounds) {
  const DeviceCounts counts = CostOf({50, 100, {Card(0), Card(1), Card(2), Card(3)}}, {Adam{}});
  EXPECT_EQ(counts.copies_between, 6);
  EXPECT_EQ(counts.rounds_between, 2);
  EXPECT_EQ(counts.waits, 0);
}

TEST_P(Costs, AStepThatRunsOutOfMemoryInItsSumCanBeTakenAgain) {
  constexpr int64_t kSize = kBucketElements + 1;
  std::vector<at::Tensor> replicas;
  for (const at::Device device : {Card(0), Card(1)}) {
    replicas.push_back(at::ones({kSize}, device).requires_grad_());
    replicas.back().mutable_grad() = at::ones({kSize}, device);
  }
  const auto server = ParameterServer::Create({Sgd{}}, Unchecked()).value();
  ASSERT_OK(server->Register("w", replicas));
  // Each bucket needs room on the first card.
  Timeline::Get().RunOutAt(2);
  EXPECT_THAT(server->Step(1).message(), ::testing::HasSubstr("out of memory"));
  ASSERT_OK(server->Step(1));
  EXPECT_TRUE(replicas[1].eq(-1).all().item<bool>());
}

TEST_P(Costs, ACheckpointIsCopiedWithNoWaitButThatForItsStep) {
  const DeviceCounts counts = CostOf({}, {Adam{}}, Saving({}, NewFolder(), 3));
  EXPECT_GE(counts.bytes_to_host, 3 * sizeof(float) * 50 * 100);
  // The writer's thread may have begun its own.
  EXPECT_LE(counts.waits, 2);
}

TEST_P(Costs, AJobCrossesInAFewCopies) {
  for (const char* spec : {"exact", "topk:0.1"}) {
    const DeviceCounts few = CostOf({3}, {Adam{}}, Compressing(spec));
    const DeviceCounts many = CostOf({30}, {Adam{}}, Compressing(spec));
    EXPECT_EQ(many.copies_to_host, few.copies_to_host) << spec;
    EXPECT_EQ(many.copies_from_host, few.copies_from_host) << spec;
    EXPECT_LE(many.waits, 3) << spec;
  }
}

TEST_P(Costs, OnlyCompressedValuesReachTheHost) {
  constexpr int64_t kSize = 1 << 18;
  // A position has 16 bits. QSGD keeps 14% of these values, with a level of 16 bits each.
  const std::vector<std::pair<const char*, double>> bits_for_each = {
      {"topk:0.01", 0.48}, {"randomk:0.01", 0.32}, {"bf16", 16}, {"int8", 8.25}, {"int4", 4.25},
      {"sign", 1},         {"qsgd:4", 0.145 * 32}};
  for (const auto& [spec, bits] : bits_for_each)
    EXPECT_LE(CostOf({1, kSize}, {Adam{}}, Compressing(spec)).bytes_to_host, bits * kSize / 8 + 256)
        << spec;
}

}  // namespace
}  // namespace gradwire::testing
