// What a run on a card does besides the update. The same run on the CPU is the reference.

#include <ATen/core/Tensor.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <vector>

#include "cc/client/in_process.h"
#include "cc/testing/job.h"
#include "cc/testing/reference_optimizer.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "tests/gpu/cards.h"

namespace gradwire::testing {
namespace {

using ::testing::AllOf;

constexpr double kRate = 0x1p-7;
constexpr double kRounding = 2e-5;
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Only "large" is encoded on its device.
TensorMap Start(at::Device device, at::ScalarType type = at::kFloat) {
  return On(device, {{"large", Trainable(Random({257, 300}, 1).to(type))},
                     {"small", Trainable(Random({33}, 2).to(type))},
                     {"statistic", Random({5}, 3)}});
}

// The forward pass moves the statistic on.
absl::Status Step(TestWorker& worker, uint64_t seed, float last_gradient = 1, float change = 1) {
  worker.tensors["statistic"].add_(change);
  const at::Tensor small = Random({33}, 2 * seed + 10);
  small[32].fill_(last_gradient);
  return worker.Step({{"large", Random({257, 300}, 2 * seed + 11)}, {"small", small}}, kRate);
}

GRADWIRE_CARD_SUITE(Nans);

TEST_P(Nans, ASkippedStepLeavesNoTrace) {
  RunOptions options;
  options.skip_non_finite = true;
  for (const auto& [name, optimizer] : EveryOptimizer()) {
    SCOPED_TRACE(name);
    const at::ScalarType type = optimizer.clip ? at::kBFloat16 : at::kFloat;
    TestWorker spoiled(Start(Card(), type), optimizer, options);
    TestWorker clean(Start(Card(), type), optimizer, options);
    for (int step = 0; step < 3; ++step) {
      ASSERT_OK(Step(spoiled, 9, step == 1 ? kInfinity : kNan));
      EXPECT_TRUE(AllZero(spoiled.tensors["small"].grad()));
      for (TestWorker* each : {&spoiled, &clean}) ASSERT_OK(Step(*each, step));
    }
    EXPECT_TRUE(AllNear(spoiled.Values(), clean.Values()));
    EXPECT_EQ(spoiled.server->progress().steps, 3);
    EXPECT_EQ(spoiled.server->progress().skipped_steps, 3);
  }
}

TEST_P(Nans, TheNextStepIsAppliedAndThenReportsTheRefusal) {
  TestWorker spoiled(Start(Card()), {Adam{}}, {});
  TestWorker clean(Start(Card()), {Adam{}}, {});
  for (TestWorker* each : {&spoiled, &clean}) ASSERT_OK(Step(*each, 0));
  ASSERT_OK(Step(spoiled, 9, kNan));
  EXPECT_TRUE(AllNear(spoiled.Values(), clean.Values()));
  EXPECT_THAT(Step(spoiled, 1), AllOf(IsInvalid("\"small\""), IsInvalid("an earlier step")));
  ASSERT_OK(Step(clean, 1));
  EXPECT_TRUE(AllNear(spoiled.Values(), clean.Values()));
  EXPECT_EQ(spoiled.server->count(), 2);
  EXPECT_OK(spoiled.server->Finish());
}

TEST_P(Nans, TheRefusalOfTheLastStepComesFromFinish) {
  TestWorker worker(Start(Card()), {Adam{}}, {});
  ASSERT_OK(Step(worker, 0));
  const TensorMap before = worker.Values();
  ASSERT_OK(Step(worker, 1, 1, kNan));
  EXPECT_THAT(worker.server->Finish(), IsInvalid("\"statistic\""));
  EXPECT_TRUE(AllNear(worker.Values(), before));
  EXPECT_OK(worker.server->Finish());
}

TEST_P(Nans, AGradientTooLargeToSquareIsRefusedUnlessItIsClipped) {
  for (const bool clips : {false, true}) {
    RunOptions options;
    options.skip_non_finite = true;
    if (clips) options.clip_global_norm = 1;
    TestWorker host(Start(at::kCPU), {Sgd{0.9}}, options);
    TestWorker card(Start(Card()), {Sgd{0.9}}, options);
    for (const float last : {1.0F, 1e30F, 1.0F}) {
      for (TestWorker* each : {&host, &card}) ASSERT_OK(Step(*each, 0, last));
    }
    EXPECT_EQ(card.server->progress().skipped_steps, clips ? 0 : 1);
    EXPECT_TRUE(AllNear(card.Values(), host.Values(), kRounding));
  }
}

GRADWIRE_CARD_SUITE(Checkpoints);

TEST_P(Checkpoints, HoldTheirOwnStepAndResumeOnEitherDevice) {
  for (const char* spec : {"", "topk:0.1; send=gradient"}) {
    for (const at::Device later : {Card(), at::Device(at::kCPU)}) {
      SCOPED_TRACE(spec + later.str());
      const std::string folder = NewFolder();
      const std::string copy = NewFolder();
      TestWorker whole(Start(Card()), {Adam{}}, Saving(Compressing(spec), folder, 3));
      ASSERT_OK(whole.server->Resume());
      // The fourth and fifth steps change the weights while the third is being saved.
      for (int step = 0; step < 5; ++step) ASSERT_OK(Step(whole, step));
      ASSERT_OK(whole.server->SaveCheckpoint());
      std::filesystem::copy(folder, copy, std::filesystem::copy_options::recursive);
      for (const auto& entry : std::filesystem::directory_iterator(copy)) {
        if (entry.path().filename().string().back() == '5') std::filesystem::remove_all(entry);
      }

      TestWorker resumed(Start(later), {Adam{}}, Saving(Compressing(spec), copy, 0));
      ASSERT_OK(resumed.server->Resume());
      ASSERT_EQ(resumed.server->progress().steps, 3);
      for (int step = 3; step < 5; ++step) ASSERT_OK(Step(resumed, step));
      EXPECT_TRUE(AllNear(resumed.Values(), whole.Values(), later.is_cpu() ? kRounding : 0));
    }
  }
}

TEST_P(Checkpoints, OneThatFollowsARefusedStepHoldsTheStepBefore) {
  const RunOptions options = Saving({}, NewFolder(), 0);
  TensorMap before;
  {
    TestWorker worker(Start(Card(), at::kHalf), {Adam{}}, options);
    ASSERT_OK(Step(worker, 0));
    before = worker.Values();
    ASSERT_OK(Step(worker, 1, kNan));
    ASSERT_OK(worker.server->SaveCheckpoint());
    EXPECT_THAT(worker.server->Finish(), IsInvalid("\"small\""));
  }
  const TestWorker resumed(Start(Card(), at::kHalf), {Adam{}}, options);
  ASSERT_OK(resumed.server->Resume());
  EXPECT_EQ(resumed.server->count(), 1);
  EXPECT_TRUE(AllNear(resumed.Values(), before));
}

GRADWIRE_CARD_SUITE(Jobs);

std::vector<TensorMap> Job(const std::string& spec, const std::vector<at::Device>& devices,
                           at::ScalarType type) {
  const std::vector<Cluster> clusters = InProcessCluster(2, 2);
  std::vector<TensorMap> ends(2);
  InThreads(2, [&](int rank) {
    RunOptions options = Compressing(spec);
    options.skip_non_finite = true;
    // Its rate and its momentum are powers of two, so no product rounds.
    TestWorker worker(Start(devices[rank], type),
                      {Sgd{spec.find("dgc") == std::string::npos ? 0.5 : 0}}, options,
                      clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    for (int step = 0; step < 4; ++step)
      ASSERT_OK(Step(worker, 2 * step + rank, step == 1 && rank == 1 ? kNan : 1));
    ASSERT_OK(worker.server->Finish());
    EXPECT_EQ(worker.server->progress().skipped_steps, 1);
    ends[rank] = worker.Values();
  });
  return ends;
}

TEST_P(Jobs, EndAsTheyDoOnTheCpu) {
  for (const char* spec : {"", "topk:0.05", "topk:0.05,values=bf16; send=gradient", "randomk:0.1",
                           "threshold:0.02", "fp16", "int8", "sign", "qsgd:4,norm=max",
                           "preset=dgc; topk:0.05", "preset=dore; randomk:0.5",
                           "preset=mcm; randomk:0.5", "lowrank:4", "topk:0.05,values=int2"}) {
    SCOPED_TRACE(spec);
    const TensorMap expected = Job(spec, {at::kCPU, at::kCPU}, at::kFloat)[0];
    for (const at::Device second : {Card(1), at::Device(at::kCPU)}) {
      const std::vector<TensorMap> ends = Job(spec, {Card(), second}, at::kFloat);
      EXPECT_TRUE(AllNear(ends[0], ends[1]));
      EXPECT_TRUE(AllNear(ends[0], expected, kRounding));
    }
  }
}

TEST_P(Jobs, TakeNarrowWeights) {
  for (const char* spec : {"", "topk:0.05", "int8"}) {
    SCOPED_TRACE(spec);
    const std::vector<TensorMap> ends = Job(spec, {Card(), Card(1)}, at::kBFloat16);
    EXPECT_TRUE(AllNear(ends[0], ends[1]));
    EXPECT_TRUE(AllNear(ends[0], Job(spec, {at::kCPU, at::kCPU}, at::kBFloat16)[0], 0x1p-7));
  }
}

}  // namespace
}  // namespace gradwire::testing
