// Jobs whose workers differ, stop, stall or lose messages. Gradients are integers and
// are summed, so SGD at the rate 1 makes the weights the negated sum of the accepted pushes.

#include "cc/testing/faults.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/client/in_process.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::Compressing;
using testing::Equal;
using testing::FailsWith;
using ::testing::HasSubstr;
using testing::InThreads;
using testing::TestWorker;
using testing::Trainable;

constexpr auto kJobFailed = absl::StatusCode::kFailedPrecondition;

std::vector<Cluster> Summing(int workers, int shards = 2) {
  std::vector<Cluster> clusters = InProcessCluster(workers, shards);
  for (Cluster& each : clusters) each.sum_over_workers = true;
  return clusters;
}

// Three tensors, so that each of up to three shards has one.
TensorMap Ledger(int workers) {
  const at::Tensor zeros = Trainable(at::zeros({workers}));
  return {{"a", zeros}, {"b", zeros}, {"pushes", zeros}};
}

// Adds the step's number to the worker's own place in "a" and "b", and 1 in "pushes".
absl::Status Push(TestWorker& worker, int rank) {
  const at::Tensor own = at::zeros_like(worker.tensors["a"]);
  own[rank] = 1;
  const int64_t number = worker.server->progress().steps + 1;
  return worker.Step({{"a", own * number}, {"b", own * number}, {"pushes", own}}, 1);
}

void ExpectLedger(const TestWorker& worker, const std::vector<float>& steps) {
  const at::Tensor count = testing::Floats(steps);
  const at::Tensor sum = count * (count + 1) / 2;
  EXPECT_TRUE(testing::AllNear(worker.Values(), {{"a", -sum}, {"b", -sum}, {"pushes", -count}}));
}

class LossyTest : public ::testing::TestWithParam<int64_t> {};

TEST_P(LossyTest, EachPushOf32WorkersCountsOnceAndNoneRunsTooFarAhead) {
  constexpr int kWorkers = 32;
  constexpr int kSteps = 20;
  const int64_t staleness = GetParam();
  std::vector<Cluster> clusters = Summing(kWorkers, 3);
  std::atomic<int> greatest_lead = 0;
  InThreads(kWorkers, [&](int rank) {
    clusters[rank].staleness = staleness;
    testing::MakeLossy(clusters[rank], /*seed=*/rank);
    TestWorker worker(Ledger(kWorkers), {Sgd{}}, {}, clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    for (int step = 1; step <= kSteps; ++step) {
      if (rank == 5) absl::SleepFor(absl::Milliseconds(20));
      ASSERT_OK(Push(worker, rank));
      const int lead = step + worker.tensors["pushes"].max().item<int>();
      if (lead > greatest_lead) greatest_lead = lead;
      if (staleness != Cluster::kNoBound) {
        ASSERT_LE(lead, staleness);
      }
    }
    ASSERT_OK(worker.server->Finish());
    ExpectLedger(worker, std::vector<float>(kWorkers, kSteps));
  });
  EXPECT_EQ(greatest_lead > 0, staleness != 0);
}

INSTANTIATE_TEST_SUITE_P(Staleness, LossyTest, ::testing::Values(0, 2, Cluster::kNoBound));

TEST(FaultsTest, LostRepliesChangeNoBitOfResidualsOrMemories) {
  for (const char* spec : {"exact", "preset=dore", "preset=randmcm", "preset=dgc", "topk:0.1"}) {
    std::array<at::Tensor, 2> ends;
    for (const bool lossy : {false, true}) {
      std::vector<Cluster> clusters = InProcessCluster(3, 2);
      RunOptions options = testing::Saving(Compressing(spec), testing::NewFolder(), 7);
      options.clip_global_norm = 100;
      InThreads(3, [&](int rank) {
        if (lossy) testing::MakeLossy(clusters[rank], rank);
        TestWorker worker({{"w", Trainable(at::zeros({spec[0] == 'e' ? 700000 : 70000}))}},
                          {Adam{}}, options, clusters[rank]);
        ASSERT_OK(worker.server->Resume());
        const at::Tensor target = testing::Random(worker.tensors["w"].sizes(), rank);
        for (int step = 0; step < 20; ++step)
          ASSERT_OK(worker.Step({{"w", worker.tensors["w"] - target}}, 0.1));
        ASSERT_OK(worker.server->Finish());
        if (rank == 0) ends[lossy] = worker.Values()["w"];
      });
    }
    EXPECT_TRUE(Equal(ends[1], ends[0])) << spec;
  }
}

TEST(FaultsTest, EveryWorkerIsToldHowTheyDiffer) {
  struct Setup {
    TensorMap model = Ledger(2);
    Optimizer optimizer = {Sgd{}};
    RunOptions options;
  };
  const std::vector<std::pair<const char*, std::function<void(Setup&)>>> differences = {
      {"\"extra\"", [](Setup& setup) { setup.model["extra"] = Trainable(at::zeros({1})); }},
      {"[2, 1]", [](Setup& setup) { setup.model["b"] = Trainable(at::zeros({2, 1})); }},
      {"float64", [](Setup& setup) { setup.model["b"] = Trainable(at::zeros({2}, at::kDouble)); }},
      {"momentum", [](Setup& setup) { setup.optimizer = {Sgd{0.5}}; }},
      {"adam", [](Setup& setup) { setup.optimizer = {Adam{}}; }},
      {"topk:0.5",
       [](Setup& setup) { setup.options.compression = Compression::Parse("topk:0.5").value(); }},
      {"staleness", [](Setup& setup) { setup.options.cluster.staleness = 1; }},
      {"seed", [](Setup& setup) { setup.options.seed = 1; }}};
  for (const auto& difference : differences) {
    const std::vector<Cluster> clusters = Summing(3);
    InThreads(3, [&](int rank) {
      Setup setup;
      setup.options.cluster = clusters[rank];
      if (rank == 2) difference.second(setup);
      const absl::Status status =
          TestWorker(setup.model, setup.optimizer, setup.options, setup.options.cluster)
              .server->Resume();
      EXPECT_THAT(status, FailsWith(kJobFailed, "the workers differ"));
      EXPECT_THAT(absl::AsciiStrToLower(status.message()),
                  ::testing::AllOf(HasSubstr(difference.first), HasSubstr("worker 2")));
    });
  }
}

TEST(FaultsTest, AnotherVersionOfTheProtocolIsNamed) {
  Cluster cluster = Summing(2)[1];
  testing::Interceptor newer;
  newer.ask = [](testing::Line& link, proto::CoordinatorRequest request) {
    request.mutable_join()->set_protocol(99);
    return link.Ask(request);
  };
  testing::Intercept(cluster, newer);
  EXPECT_THAT(TestWorker(Ledger(2), {Sgd{}}, {}, cluster).server->Resume(),
              FailsWith(kJobFailed, "worker 1 speaks version 99"));
}

TEST(FaultsTest, AShardChecksTheVersionOfTheProtocolToo) {
  Cluster cluster = Summing(1)[0];
  testing::Interceptor newer;
  newer.call = [](testing::Line& link, absl::Span<const proto::ShardRequest> requests) {
    proto::ShardRequest request = requests[0];
    request.mutable_open()->set_protocol(99);
    return link.Call({request});
  };
  testing::Intercept(cluster, newer);
  EXPECT_THAT(TestWorker(Ledger(1), {Sgd{}}, {}, cluster).server->Resume(),
              FailsWith(kJobFailed, "and the worker 99"));
}

TEST(FaultsTest, WorkersWhoseRatesDifferAreToldBeforeTheStep) {
  for (const bool freezes : {false, true}) {
    const std::vector<Cluster> clusters = Summing(2);
    InThreads(2, [&](int rank) {
      TestWorker worker(Ledger(2), {Sgd{}}, {}, clusters[rank]);
      ASSERT_OK(worker.server->Resume());
      worker.tensors["a"].requires_grad_(!freezes || rank == 0);
      EXPECT_THAT(worker.server->Step(rank == 0 ? 0.001 : 0.1),
                  FailsWith(kJobFailed, std::string("\"a\": it has the learning rate 0.001 on "
                                                    "worker 0 and ") +
                                            (freezes ? "is frozen" : "has the learning rate 0.1")));
    });
  }
}

TEST(FaultsTest, WorkersThatAllCloseWithABatchOverHaveNotFailed) {
  for (const bool all : {true, false}) {
    const RunOptions options = testing::Saving(Compressing("topk:0.5"), testing::NewFolder(), 0);
    std::vector<Cluster> clusters = Summing(2);
    InThreads(2, [&](int rank) {
      clusters[rank].min_workers = 1;
      TestWorker worker(Ledger(2), {Sgd{}}, options, clusters[rank]);
      ASSERT_OK(worker.server->Resume());
      for (int step = 0; step < (all || rank == 1 ? 1 : 2); ++step) ASSERT_OK(Push(worker, rank));
      if (all || rank == 1) worker.tensors["a"].mutable_grad().fill_(1);
      worker.server.reset();
      if (all || rank == 0) ExpectLedger(worker, {all ? 1.0F : 2.0F, 1});
    });
    TestWorker resumed(Ledger(2), {Sgd{}}, options);
    ASSERT_OK(resumed.server->Resume());
    EXPECT_EQ(resumed.server->progress().steps, all ? 1 : 2);
  }
}

TEST(FaultsTest, AJoinThatAsksForMoreThanAllWorkersIsRefused) {
  Cluster cluster = Summing(1)[0];
  testing::Interceptor bad;
  bad.ask = [](testing::Line& link, proto::CoordinatorRequest request) {
    request.mutable_join()->mutable_spec()->set_min_workers(2);
    return link.Ask(request);
  };
  testing::Intercept(cluster, bad);
  EXPECT_THAT(TestWorker(Ledger(1), {Sgd{}}, {}, cluster).server->Resume(),
              testing::IsInvalid("a minimum in range"));
}

TEST(FaultsTest, AnotherJobCannotTakeAServerThatIsInUse) {
  const Cluster cluster = Summing(1)[0];
  TestWorker worker(Ledger(1), {Sgd{}}, {}, cluster);
  ASSERT_OK(worker.server->Resume());
  Cluster other = cluster;
  absl::c_reverse(other.servers);
  EXPECT_THAT(TestWorker(Ledger(1), {Sgd{}}, {}, other).server->Resume(),
              FailsWith(kJobFailed, "Give each job its own servers"));
  ASSERT_OK(Push(worker, 0));
  ExpectLedger(worker, {1});
}

TEST(FaultsTest, AMissingOrDoubledRankIsNamed) {
  for (const auto& setup : {std::pair(2, "workers 1, 3 of 4 did not join"),
                            std::pair(0, "two live processes claim to be worker 0")}) {
    const std::vector<Cluster> clusters = Summing(4);
    InThreads(2, [&](int thread) {
      Cluster cluster = clusters[thread == 0 ? 0 : setup.first];
      (setup.first == 0 ? cluster.timeout : cluster.start_timeout) = absl::Seconds(2);
      EXPECT_THAT(TestWorker(Ledger(4), {Sgd{}}, {}, cluster).server->Resume(),
                  FailsWith(kJobFailed, setup.second));
    });
  }
}

TEST(FaultsTest, OthersGoOnWithTheRightDivisorWhenOneRunsOut) {
  const std::vector<Cluster> clusters = InProcessCluster(3, 2);
  InThreads(3, [&](int rank) {
    TestWorker worker({{"w", Trainable(at::zeros({1}))}}, {Sgd{}}, {}, clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    for (int step = 0; step <= rank; ++step)
      ASSERT_OK(worker.Step({{"w", testing::Floats({6.0F * static_cast<float>(rank + 1)})}}, 1));
    worker.server.reset();
    EXPECT_EQ(worker.tensors["w"].item<float>(), -(12 + 15 + 18));
  });
}

TEST(FaultsTest, MemoriesStartAgainAtBothEndsWhenTheMembersChange) {
  // randomk:1 is exact, so memories cancel for as long as the two ends agree on them.
  for (const char* spec : {"preset=diana; randomk:1", "preset=randmcm; randomk:1"}) {
    const std::vector<Cluster> clusters = Summing(3);
    ::testing::internal::CaptureStderr();
    InThreads(3, [&](int rank) {
      TestWorker worker(Ledger(3), {Sgd{}}, Compressing(spec), clusters[rank]);
      ASSERT_OK(worker.server->Resume());
      for (int step = 0; step < 3 + 2 * rank; ++step) ASSERT_OK(Push(worker, rank));
      ASSERT_OK(worker.server->Finish());
      ExpectLedger(worker, {3, 5, 7});
    });
    EXPECT_THAT(::testing::internal::GetCapturedStderr(),
                HasSubstr("The workers have changed at step 3, so the memories start again"));
  }
}

TEST(FaultsTest, AWorkerThatThrowsIsNamedAndTheRestGoOnDownToTheMinimum) {
  for (const int minimum : {2, 3}) {
    std::vector<Cluster> clusters = Summing(3);
    InThreads(3, [&](int rank) {
      clusters[rank].min_workers = minimum;
      clusters[rank].timeout = absl::Seconds(4);
      try {
        TestWorker worker(Ledger(3), {Sgd{}}, {}, clusters[rank]);
        ASSERT_OK(worker.server->Resume());
        ASSERT_OK(Push(worker, rank));
        if (rank == 1) throw std::runtime_error("a bad batch");
        const absl::Status second = Push(worker, rank);
        if (minimum == 3) {
          EXPECT_THAT(second, FailsWith(kJobFailed, "Worker 1 failed"));
        } else {
          EXPECT_OK(second);
        }
        ExpectLedger(worker,
                     minimum == 3 ? std::vector<float>{1, 1, 1} : std::vector<float>{2, 1, 2});
      } catch (const std::runtime_error&) {
        EXPECT_EQ(rank, 1);
      }
    });
  }
}

TEST(FaultsTest, APauseIsNoDeathButAWorkerThatNeverStepsIsNamed) {
  std::vector<Cluster> clusters = Summing(2);
  absl::Notification gave_up;
  InThreads(2, [&](int rank) {
    clusters[rank].timeout = absl::Seconds(2);
    clusters[rank].idle_timeout = absl::Seconds(6);
    TestWorker worker(Ledger(2), {Sgd{}}, {}, clusters[rank]);
    EXPECT_OK(worker.server->Resume());
    if (rank == 1) absl::SleepFor(absl::Seconds(2.5));
    EXPECT_OK(Push(worker, rank));
    if (rank == 1) gave_up.WaitForNotification();
    EXPECT_THAT(Push(worker, rank), FailsWith(kJobFailed, "for worker 1, alive but not stepping"));
    if (rank == 0) gave_up.Notify();
    ExpectLedger(worker, {1, 1});
  });
}

TEST(FaultsTest, WorkersThatMakeDifferentCallsAreTold) {
  const std::vector<Cluster> clusters = Summing(2);
  InThreads(2, [&](int rank) {
    TestWorker worker(Ledger(2), {Sgd{}}, {}, clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    EXPECT_EQ(worker.server->AllGather(std::to_string(rank)).value(),
              (std::map<int, std::string>{{0, "0"}, {1, "1"}}));
    EXPECT_THAT(rank == 0 ? Push(worker, rank) : worker.server->AllGather("").status(),
                FailsWith(kJobFailed, "worker 0 is in a step while worker 1 is sharing a value"));
  });
}

TEST(FaultsTest, FoldersThatAreNotSharedAreRefused) {
  const std::vector<Cluster> clusters = Summing(2);
  InThreads(2, [&](int rank) {
    TestWorker worker(Ledger(2), {Sgd{}}, testing::Saving({}, testing::NewFolder()),
                      clusters[rank]);
    EXPECT_THAT(worker.server->Resume(), FailsWith(kJobFailed, "All must share one folder"));
  });
}

TEST(FaultsTest, ADamagedPartOfOneWorkerSendsAllToTheCheckpointBefore) {
  for (const int64_t staleness : {0, 2}) {
    const std::string folder = testing::NewFolder();
    for (const int resumed : {0, 2}) {
      std::vector<Cluster> clusters = Summing(2);
      InThreads(2, [&](int rank) {
        clusters[rank].staleness = staleness;
        TestWorker worker(Ledger(2), {Sgd{}}, testing::Saving({}, folder), clusters[rank]);
        ASSERT_OK(worker.server->Resume());
        ASSERT_EQ(worker.server->progress().steps, resumed);
        while (worker.server->progress().steps < 4) ASSERT_OK(Push(worker, rank));
        ASSERT_OK(worker.server->Finish());
        ExpectLedger(worker, {4, 4});
      });
      if (resumed == 0)
        std::filesystem::resize_file(folder + "/000002-step-4/worker-1.tensors", 100);
    }
  }
}

}  // namespace

}  // namespace gradwire
