// When a job saves, what that costs, and what it takes to start from a checkpoint.

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/synchronization/notification.h"
#include "cc/client/in_process.h"
#include "cc/testing/faults.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::Compressing;
using ::testing::ElementsAre;
using testing::Equal;
using testing::FailsWith;
using testing::Floats;
using testing::InThreads;
using testing::Saving;
using testing::TestWorker;
using testing::Trainable;
using Requests = absl::Span<const proto::ShardRequest>;

TensorMap Model() { return {{"w", Trainable(Floats({0, 0}))}}; }

absl::Status Step(TestWorker& worker, float gradient = 1) {
  return worker.Step({{"w", Floats({gradient, 2})}}, 1);
}

std::set<std::string> Saved(const std::string& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!absl::StartsWith(name, "lock")) names.insert(name);
  }
  return names;
}

TEST(JobCheckpointsTest, TheIntervalCountsTheStepsThatWereApplied) {
  const std::string folder = testing::NewFolder();
  const std::vector<Cluster> clusters = InProcessCluster(2);
  InThreads(2, [&](int rank) {
    RunOptions options = Saving(Compressing("fp16"), folder, 5);
    options.skip_non_finite = true;
    TestWorker worker(Model(), {Sgd{}}, options, clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    for (int attempt = 0; attempt < 17; ++attempt)
      ASSERT_OK(Step(worker, rank == 1 && (attempt == 2 || attempt == 11) ? std::nanf("") : 1));
  });
  EXPECT_THAT(Saved(folder), ElementsAre("000001-step-5", "000002-step-10", "000003-step-15"));
}

TEST(JobCheckpointsTest, ARequestDuringAStepThatSavesIsAnswered) {
  const std::string folder = testing::NewFolder();
  Cluster cluster = InProcessCluster(1)[0];
  ParameterServer* server = nullptr;
  testing::Interceptor signalling;
  signalling.ask = [&](testing::Line& link, const proto::CoordinatorRequest& request) {
    if (request.gather().purpose() == "saving a checkpoint" && server != nullptr)
      std::exchange(server, nullptr)->RequestCheckpoint();
    return link.Ask(request);
  };
  testing::Intercept(cluster, signalling);
  TestWorker worker(Model(), {Sgd{}}, Saving({}, folder, 0), cluster);
  server = worker.server.get();
  ASSERT_OK(server->Resume());
  server->RequestCheckpoint();
  ASSERT_OK(Step(worker));
  EXPECT_TRUE(worker.server->CheckpointRequested());
  ASSERT_OK(Step(worker));
  EXPECT_FALSE(worker.server->CheckpointRequested());
  ASSERT_OK(Step(worker));
  EXPECT_THAT(Saved(folder), ElementsAre("000001-step-1", "000002-step-2"));
}

TEST(JobCheckpointsTest, AShardIsFetchedInPiecesAsItWasWhileTrainingGoesOn) {
  const std::string folder = testing::NewFolder();
  const TensorMap start = {{"w", Trainable(at::zeros({3'000'000}))}};
  const TensorMap gradients = {{"w", at::ones({3'000'000})}};
  Cluster cluster = InProcessCluster(1)[0];
  absl::Notification trained_on;
  std::atomic<size_t> most_bytes = 0;
  testing::Interceptor watching;
  watching.call = [&](testing::Line& link, Requests requests) {
    if (requests[0].has_fetch()) trained_on.WaitForNotification();
    testing::ShardReplies replies = link.Call(requests);
    size_t bytes = 0;
    for (const proto::ShardReply& reply : replies.value()) bytes += reply.ByteSizeLong();
    if (requests[0].read().what() != proto::ShardRequest::Read::DOWNLINK)
      most_bytes = std::max<size_t>(most_bytes, bytes);
    return replies;
  };
  testing::Intercept(cluster, watching);
  {
    TestWorker worker(start, {Sgd{0.5}}, Saving({}, folder), cluster);
    EXPECT_OK(worker.server->Resume());
    for (int step = 0; step < 3; ++step) EXPECT_OK(worker.Step(gradients, 1));
    trained_on.Notify();
    EXPECT_OK(worker.Step(gradients, 1));
    EXPECT_OK(worker.server->Finish());
  }
  EXPECT_LT(most_bytes, 9 << 20);

  std::filesystem::remove_all(folder + "/000002-step-4");
  TestWorker resumed(start, {Sgd{0.5}}, Saving({}, folder));
  ASSERT_OK(resumed.server->Resume());
  ASSERT_OK(resumed.Step(gradients, 1));
  EXPECT_TRUE(Equal(resumed.tensors["w"], gradients.at("w") * -(1 + 1.5 + 1.75)));
}

TEST(JobCheckpointsTest, AWorkerThatComesBackWithAnotherFolderIsTurnedAway) {
  const std::string folder = testing::NewFolder();
  std::vector<Cluster> clusters = InProcessCluster(2);
  absl::Notification turned_away;
  InThreads(2, [&](int rank) {
    clusters[rank].min_workers = 1;
    try {
      TestWorker worker(Model(), {Sgd{}}, Saving({}, folder, 1), clusters[rank]);
      ASSERT_OK(worker.server->Resume());
      if (rank == 1) throw std::runtime_error("a bad batch");
      while (!turned_away.HasBeenNotified()) ASSERT_OK(Step(worker));
      ASSERT_OK(Step(worker));
      ASSERT_OK(worker.server->Finish());
    } catch (const std::runtime_error&) {
      TestWorker back(Model(), {Sgd{}}, Saving({}, testing::NewFolder(), 1), clusters[rank]);
      EXPECT_THAT(back.server->Resume(),
                  FailsWith(absl::StatusCode::kFailedPrecondition, "All must share one folder"));
      turned_away.Notify();
    }
  });
}

TEST(JobCheckpointsTest, FinishingAgainAfterALossKeepsWhatTheProgramHasWritten) {
  std::vector<Cluster> clusters = InProcessCluster(2);
  InThreads(2, [&](int rank) {
    clusters[rank].min_workers = 1;
    try {
      TestWorker worker(Model(), {Sgd{}}, {}, clusters[rank]);
      ASSERT_OK(worker.server->Resume());
      ASSERT_OK(Step(worker));
      if (rank == 1) throw std::runtime_error("a bad batch");
      ASSERT_OK(Step(worker));
      ASSERT_OK(worker.server->Finish());
      worker.tensors["w"].detach().fill_(7);
      ASSERT_OK(worker.server->Finish());
      EXPECT_TRUE(Equal(worker.Values()["w"], Floats({7, 7})));
    } catch (const std::runtime_error&) {
      EXPECT_EQ(rank, 1);
    }
  });
}

// Has a worker fail at its first call that gives a shard anything.
void FailToLoad(Cluster& cluster) {
  testing::Interceptor failing;
  failing.call = [](testing::Line& link, Requests requests) {
    return requests[0].has_load() ? absl::InternalError("lost on purpose") : link.Call(requests);
  };
  testing::Intercept(cluster, failing);
}

TEST(JobCheckpointsTest, AWorkerThatIsLostBeforeTheShardsAreLoadedIsNamed) {
  const RunOptions options = Saving({}, testing::NewFolder());
  const TensorMap model = {{"a", Model()["w"]}, {"w", Model()["w"]}};
  // Worker 0 has the first weights, and after that each worker has a part of the checkpoint.
  for (const int lost : {0, -1, 1}) {
    std::vector<Cluster> clusters = InProcessCluster(2, 2);
    if (lost >= 0) FailToLoad(clusters[lost]);
    InThreads(2, [&](int rank) {
      clusters[rank].min_workers = 1;
      TestWorker worker(model, {Adam{}}, options, clusters[rank]);
      const absl::Status status = worker.server->Resume();
      if (lost < 0) {
        ASSERT_OK(Step(worker));
      } else if (rank != lost) {
        EXPECT_THAT(status, FailsWith(absl::StatusCode::kAborted, "worker " + std::to_string(lost) +
                                                                      " was lost while the job"));
      }
    });
  }
}

}  // namespace
}  // namespace gradwire
