// A job that is told to stop saves its last step, whatever its workers are doing.

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <future>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "cc/client/in_process.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::TestWorker;

enum class Doing : uint8_t { kNothing, kABatch, kAStep, kFinishing, kGathering };

constexpr int kSteps = 7;

TensorMap Model() { return {{"w", testing::Trainable(at::zeros({40}))}, {"seen", at::zeros({1})}}; }

absl::Status Step(TestWorker& worker, int rank) {
  worker.tensors["seen"] += 1;
  return worker.Step({{"w", worker.tensors["w"] - testing::Random({40}, rank)}}, 0.1);
}

// Returns what two workers end with after so many steps in all.
TensorMap Train(const RunOptions& options, int first, int steps, int local_steps = 0) {
  std::vector<Cluster> clusters = InProcessCluster(2);
  for (Cluster& each : clusters) {
    if (local_steps > 0) each.local_steps = {local_steps};
  }
  TensorMap end;
  testing::InThreads(2, [&](int rank) {
    TestWorker worker(Model(), {Adam{}}, options, clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    ASSERT_EQ(worker.server->progress().steps, first);
    for (int step = first; step < steps; ++step) ASSERT_OK(Step(worker, rank));
    ASSERT_OK(worker.server->Finish());
    if (rank == 0) end = worker.Values();
  });
  return end;
}

// The compression, what worker 0 does meanwhile, and the worker that is told to stop.
class StopTest : public ::testing::TestWithParam<std::tuple<const char*, Doing, int>> {};

TEST_P(StopTest, TheJobResumesToTheSameBits) {
  const auto [spec, doing, told] = GetParam();
  const RunOptions options = testing::Saving(testing::Compressing(spec), testing::NewFolder(), 500);
  std::vector<Cluster> clusters = InProcessCluster(2);
  // For the one that waits in a step for the other to come back.
  for (Cluster& each : clusters) each.timeout = absl::Seconds(4);
  absl::BlockingCounter trained(2);
  absl::Notification stopped;
  testing::InThreads(2, [&, doing = doing, told = told](int rank) {
    TestWorker worker(Model(), {Adam{}}, options, clusters[rank]);
    EXPECT_OK(worker.server->Resume());
    for (int step = 0; step < kSteps; ++step) EXPECT_OK(Step(worker, rank));
    trained.DecrementCount();
    const auto handler = std::async(std::launch::async, [&] {
      if (rank != told) return;
      trained.Wait();
      EXPECT_OK(worker.server->Stop());
      stopped.Notify();
    });
    // With worker 1 resting, each call ends only with the job or with this worker's part in it.
    if (rank == 0 && doing == Doing::kABatch) worker.tensors["seen"] += 1;
    if (rank == 0 && doing == Doing::kAStep) Step(worker, rank).IgnoreError();
    if (rank == 0 && doing == Doing::kFinishing) worker.server->Finish().IgnoreError();
    if (rank == 0 && doing == Doing::kGathering) worker.server->AllGather("").IgnoreError();
    handler.wait();
    stopped.WaitForNotification();
    if (rank == told) {
      EXPECT_THAT(Step(worker, rank).message(), ::testing::HasSubstr("the job has saved step 7"));
    }
    // So that it leaves as a program does that is killed now.
    worker.tensors["w"].mutable_grad() = at::full({40}, 1.0F);
  });
  EXPECT_TRUE(
      testing::AllNear(Train(options, kSteps, 12), Train(testing::Compressing(spec), 0, 12)));
}

INSTANTIATE_TEST_SUITE_P(All, StopTest,
                         ::testing::Combine(::testing::Values("", "topk:0.1", "preset=dore"),
                                            ::testing::Values(Doing::kNothing, Doing::kABatch,
                                                              Doing::kAStep, Doing::kFinishing,
                                                              Doing::kGathering),
                                            ::testing::Values(0, 1)));

TEST(SummonsTest, ACheckpointFromBeforeTheFirstExchangeResumesToTheSameBits) {
  const RunOptions saving = testing::Saving({}, testing::NewFolder(), 0);
  Train(saving, 0, 3, /*local_steps=*/5);
  EXPECT_TRUE(testing::AllNear(Train(saving, 3, 12, /*local_steps=*/5),
                               Train({}, 0, 12, /*local_steps=*/5)));
}

TEST(SummonsTest, AStopInTheMidstOfTrainingLosesNoStepThatAnyWorkerHasMade) {
  for (int round = 0; round < 30; ++round) {
    const RunOptions options = testing::Saving(
        testing::Compressing(round % 2 == 0 ? "" : "topk:0.1"), testing::NewFolder(), 3);
    std::vector<Cluster> clusters = InProcessCluster(2);
    std::vector<int> steps(2);
    testing::InThreads(2, [&](int rank) {
      clusters[rank].min_workers = 2;
      clusters[rank].timeout = absl::Seconds(1);
      TestWorker worker(Model(), {Adam{}}, options, clusters[rank]);
      ASSERT_OK(worker.server->Resume());
      std::future<void> handler;
      while (Step(worker, rank).ok()) {
        if (worker.server->progress().steps == 1 + round / 4 && rank == round / 2 % 2)
          handler = std::async(std::launch::async, [&] { EXPECT_OK(worker.server->Stop()); });
      }
      steps[rank] = static_cast<int>(worker.server->progress().steps);
    });
    ASSERT_EQ(steps[0], steps[1]);
    RunOptions unsaved = options;
    unsaved.checkpoint.reset();
    EXPECT_TRUE(
        testing::AllNear(Train(options, steps[0], steps[0] + 2), Train(unsaved, 0, steps[0] + 2)));
  }
}

TEST(SummonsTest, ARunThatIsAloneSavesToo) {
  const std::string folder = testing::NewFolder();
  TestWorker worker(Model(), {Adam{}}, testing::Saving({}, folder, 500));
  ASSERT_OK(worker.server->Resume());
  ASSERT_OK(Step(worker, 0));
  ASSERT_OK(worker.server->Stop());
  EXPECT_TRUE(std::filesystem::exists(folder + "/000001-step-1/manifest"));
}

}  // namespace
}  // namespace gradwire
