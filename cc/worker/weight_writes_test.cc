// Programs that write to their weights between steps. combinations_test.cc has those that are
// honoured in the usual way.

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "cc/client/in_process.h"
#include "cc/testing/faults.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::Compressing;
using testing::Equal;
using testing::FailsWith;
using testing::Floats;
using testing::InThreads;
using testing::Saving;
using testing::TestWorker;
using testing::Trainable;

auto IsRefused(const std::string& text) {
  return ::testing::AllOf(FailsWith(absl::StatusCode::kFailedPrecondition, "\"w\""),
                          FailsWith(absl::StatusCode::kFailedPrecondition, text));
}

TensorMap Model() { return {{"w", Trainable(Floats({0, 0}))}}; }

absl::Status Step(TestWorker& worker) { return worker.Step({{"w", Floats({1, 2})}}, 1); }

void Write(TestWorker& worker, float value) { worker.tensors["w"].data().fill_(value); }

TEST(WeightWritesTest, WritesThatDifferAreRefusedUntilTheyAreAlike) {
  const std::vector<Cluster> clusters = InProcessCluster(3);
  InThreads(3, [&](int rank) {
    TestWorker worker(Model(), {Sgd{}}, {}, clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    ASSERT_OK(Step(worker));
    Write(worker, rank == 2 ? 8 : 7);
    EXPECT_THAT(Step(worker), IsRefused("not alike on workers 0 and 2"));
    Write(worker, 5);
    ASSERT_OK(Step(worker));
    EXPECT_TRUE(Equal(worker.tensors["w"], Floats({4, 3})));
  });
}

TEST(WeightWritesTest, OneWorkersLastWriteIsRefusedAndTheRunIsStillSaved) {
  const std::string folder = testing::NewFolder();
  const std::vector<Cluster> clusters = InProcessCluster(2);
  InThreads(2, [&](int rank) {
    TestWorker worker(Model(), {Sgd{}}, Saving({}, folder, 0), clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    ASSERT_OK(Step(worker));
    if (rank == 1) Write(worker, 7);
    EXPECT_THAT(worker.server->Finish(), IsRefused("not alike on workers 0 and 1"));
    EXPECT_TRUE(Equal(worker.tensors["w"], Floats({-1, -2})));
    // After that, the weights are the program's own.
    Write(worker, static_cast<float>(rank));
    EXPECT_OK(worker.server->Finish());
    EXPECT_EQ(worker.tensors["w"][0].item<int>(), rank);
  });
  TestWorker resumed(Model(), {Sgd{}}, Saving({}, folder, 0));
  ASSERT_OK(resumed.server->Resume());
  EXPECT_TRUE(Equal(resumed.tensors["w"], Floats({-1, -2})));
}

TEST(WeightWritesTest, WhereWeightsDifferAWriteCountsOnlyBeforeTheFirstStep) {
  for (const bool stale : {false, true}) {
    std::vector<Cluster> clusters = InProcessCluster(2);
    InThreads(2, [&](int rank) {
      clusters[rank].staleness = stale ? 1 : 0;
      clusters[rank].sum_over_workers = true;
      TestWorker worker(Model(), {Sgd{}}, Compressing(stale ? "" : "send=change"), clusters[rank]);
      ASSERT_OK(worker.server->Resume());
      Write(worker, 10);
      ASSERT_OK(Step(worker));
      ASSERT_OK(worker.server->Finish());
      EXPECT_TRUE(Equal(worker.tensors["w"], Floats({8, 6})));
      ASSERT_OK(worker.server->AllGather(""));
      ASSERT_OK(Step(worker));
      Write(worker, 20);
      EXPECT_THAT(Step(worker), IsRefused(stale ? "staleness" : "sum"));
    });
  }
}

TEST(WeightWritesTest, TheLastWriteIsWhatTrainingEndsWith) {
  for (const char* spec : {"average=on", "up=exact; down=sign", "sign", "preset=randmcm"}) {
    const std::vector<Cluster> clusters = InProcessCluster(2);
    InThreads(2, [&](int rank) {
      TestWorker worker(Model(), {Sgd{}}, Compressing(spec), clusters[rank]);
      ASSERT_OK(worker.server->Resume());
      for (int step = 0; step < 3; ++step) ASSERT_OK(Step(worker));
      Write(worker, 0.25);
      ASSERT_OK(worker.server->Finish());
      EXPECT_TRUE(Equal(worker.tensors["w"], Floats({0.25, 0.25}))) << spec;
    });
  }
}

TEST(WeightWritesTest, ANarrowWeightKeepsTheDigitsOfWhatWasNotWritten) {
  for (const char* spec : {"exact", "send=change"}) {
    const std::vector<Cluster> clusters = InProcessCluster(2);
    InThreads(2, [&](int rank) {
      TestWorker worker({{"w", Trainable(Floats({0, 1024}).to(at::kHalf))}}, {Sgd{}},
                        Compressing(spec), clusters[rank]);
      ASSERT_OK(worker.server->Resume());
      // At 1024, float16 has no room for any one of these steps.
      for (int step = 0; step < 16; ++step) {
        ASSERT_OK(worker.Step({{"w", Floats({1, -1})}}, 0.125));
        worker.tensors["w"].data()[0] = 3;
      }
      ASSERT_OK(worker.server->Finish());
      EXPECT_TRUE(Equal(worker.tensors["w"], Floats({3, 1026}))) << spec;
    });
  }
}

TEST(WeightWritesTest, AnotherWorkerTakesOverFromOneThatIsLostAsItUploads) {
  std::vector<Cluster> clusters = InProcessCluster(2);
  testing::Interceptor failing;
  failing.call = [](testing::Line& link, absl::Span<const proto::ShardRequest> requests) {
    return requests[0].has_write() ? absl::InternalError("lost on purpose") : link.Call(requests);
  };
  testing::Intercept(clusters[0], failing);
  InThreads(2, [&](int rank) {
    clusters[rank].min_workers = 1;
    TestWorker worker(Model(), {Sgd{}}, {}, clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    Write(worker, 10);
    EXPECT_EQ(Step(worker).ok(), rank == 1);
    EXPECT_TRUE(Equal(worker.tensors["w"], rank == 1 ? Floats({9, 8}) : Floats({10, 10})));
  });
}

TEST(WeightWritesTest, AWorkerThatRanOutEarlyGetsWhatTheOthersWrote) {
  const std::vector<Cluster> clusters = InProcessCluster(2);
  InThreads(2, [&](int rank) {
    TestWorker worker(Model(), {Sgd{}}, {}, clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    for (int step = 0; step < 1 + 2 * rank; ++step) {
      ASSERT_OK(Step(worker));
      worker.tensors["w"].data().mul_(0.5);
    }
    ASSERT_OK(worker.server->Finish());
    EXPECT_TRUE(Equal(worker.tensors["w"], Floats({-0.875, -1.75})));
  });
}

}  // namespace
}  // namespace gradwire
