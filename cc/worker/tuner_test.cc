// An automatic compression. What it chooses depends on the clock, so each test compares its run
// with one that is given that choice.

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/env.h"
#include "cc/client/in_process.h"
#include "cc/client/link.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

// Its shards take 2 ms to answer, as if they were far away.
class FarLink : public Link {
 public:
  explicit FarLink(std::unique_ptr<Link> near) : near_(std::move(near)) {}

  void Ask(const proto::CoordinatorRequest& request, Done<proto::CoordinatorReply> done) override {
    near_->Ask(request, std::move(done));
  }
  void Call(std::shared_ptr<const ShardRequests> requests, Done<ShardReplies> done) override {
    absl::SleepFor(absl::Milliseconds(2));
    near_->Call(std::move(requests), std::move(done));
  }
  bool IsLocal() const override { return true; }

 private:
  const std::unique_ptr<Link> near_;
};

class FarNetwork : public Network {
 public:
  explicit FarNetwork(std::unique_ptr<Network> near) : near_(std::move(near)) {}

  std::unique_ptr<Link> Connect(const std::string& address) override {
    return std::make_unique<FarLink>(near_->Connect(address));
  }

 private:
  const std::unique_ptr<Network> near_;
};

std::vector<Cluster> FarCluster(int workers) {
  std::vector<Cluster> clusters = InProcessCluster(workers, 2);
  for (Cluster& each : clusters) {
    each.connect = [near = each.connect](const Cluster& self) {
      return std::make_unique<FarNetwork>(near(self).value());
    };
  }
  return clusters;
}

struct Outcome {
  TensorMap weights;
  std::string choice;
};

class TunerTest : public ::testing::Test {
 protected:
  using Program = std::function<void(TestWorker& worker, int rank)>;

  Outcome Train(const std::vector<Cluster>& clusters, RunOptions options, const Program& program) {
    options.skip_non_finite = true;
    std::vector<Outcome> ends(clusters.size());
    InThreads(static_cast<int>(clusters.size()), [&](int rank) {
      TestWorker worker(start_, optimizer_, options, clusters[rank]);
      ASSERT_OK(worker.server->Resume());
      program(worker, rank);
      ASSERT_OK(worker.server->Finish());
      ends[rank] = {worker.Values(), worker.server->progress().chosen_compression};
    });
    for (const Outcome& each : ends) {
      EXPECT_TRUE(AllNear(each.weights, ends[0].weights));
      EXPECT_EQ(each.choice, ends[0].choice);
    }
    return ends[0];
  }

  void StepUntil(TestWorker& worker, int rank, int end) {
    const auto progress = worker.server->progress();
    for (int64_t step = progress.steps + progress.skipped_steps; step < end; ++step) {
      if (worker.server->progress().chosen_compression.empty()) absl::SleepFor(batch_);
      worker.tensors["buffer"].add_(rank);
      TensorMap gradients;
      for (const char* name : {"large", "vector"}) {
        gradients[name] =
            Random(start_.at(name).sizes(), 3 * step + rank) + worker.tensors[name].detach();
      }
      if (step == nan_at_ && rank == 1) gradients["vector"][0].fill_(NAN);
      ASSERT_OK(worker.Step(gradients, 0.05));
    }
  }

  Program Until(int end) {
    return [this, end](TestWorker& worker, int rank) { StepUntil(worker, rank, end); };
  }

  void ExpectRepeatedByItsChoice(const Outcome& outcome, const Program& program) {
    SCOPED_TRACE(outcome.choice);
    ASSERT_NE(outcome.choice, "");
    batch_ = absl::ZeroDuration();
    EXPECT_TRUE(AllNear(Train(InProcessCluster(3), Compressing(outcome.choice), program).weights,
                        outcome.weights));
  }

  const TensorMap start_ = {{"large", Trainable(Random({260, 260}, 1))},
                            {"vector", Trainable(Random({5}, 2))},
                            {"buffer", at::zeros({2})}};
  Optimizer optimizer_{Adam{}};
  // How long those take that come before the choice.
  absl::Duration batch_ = absl::Milliseconds(8);
  int nan_at_ = -1;
};

TEST_F(TunerTest, OnAFastLinkItIsDenseFromTheFirstStep) {
  // The shards hold each tensor whole under this optimizer, but not in the steps alone.
  optimizer_ = {Lamb{}};
  const Outcome outcome = Train(InProcessCluster(3, 2), Compressing("auto"), Until(3));
  EXPECT_EQ(outcome.choice, "exact");
  EXPECT_TRUE(AllNear(outcome.weights, Train(InProcessCluster(3), {}, Until(3)).weights));
}

TEST_F(TunerTest, AloneItIsAPlainRun) {
  const Outcome outcome = Train({Cluster()}, Compressing("auto"), Until(10));
  EXPECT_EQ(outcome.choice, "");
  EXPECT_TRUE(AllNear(outcome.weights, Train({Cluster()}, {}, Until(10)).weights));
}

TEST_F(TunerTest, RefusesASumOverTheWorkers) {
  Cluster cluster = InProcessCluster(2)[0];
  cluster.sum_over_workers = true;
  RunOptions options = Compressing("auto");
  options.cluster = cluster;
  EXPECT_THAT(ParameterServer::Create(optimizer_, options).status(), IsInvalid("a sum over"));
}

TEST_F(TunerTest, OnASlowLinkItLogsASpecThatRepeatsTheRun) {
  static std::string& logged = *new std::string;
  static std::atomic<int> lines = 0;
  Env::RedirectLog([](Env::Level level, absl::string_view line) {
    if (level == Env::Level::kNotice && lines++ == 0) logged = line;
  });
  const Outcome outcome = Train(FarCluster(3), Compressing("auto"), Until(30));
  EXPECT_THAT(outcome.choice, AllOf(HasSubstr("int8; every="), HasSubstr("; alone=8")));
  EXPECT_THAT(logged, HasSubstr(absl::StrCat("\"", outcome.choice, "\"")));
  ExpectRepeatedByItsChoice(outcome, Until(30));
}

TEST_F(TunerTest, LongBatchesAreNotCompressed) {
  batch_ = absl::Milliseconds(400);
  const Outcome outcome = Train(FarCluster(3), Compressing("auto"), Until(11));
  EXPECT_EQ(outcome.choice, "exact; every=1; alone=8");
  ExpectRepeatedByItsChoice(outcome, Until(11));
}

// It resumes on a fast link, where a new job would choose otherwise.
TEST_F(TunerTest, ARunWithANanResumesToTheBitBeforeAndAfterItsChoice) {
  for (const int stop : {1, 5, 8, 9, 12, 17}) {
    SCOPED_TRACE(stop);
    batch_ = absl::Milliseconds(8);
    nan_at_ = 5 * stop % 13;
    optimizer_.ema_decay = 0.5;
    const RunOptions options = Saving(Compressing("auto"), NewFolder(), stop % 3);
    const std::string first = Train(FarCluster(3), options, Until(stop)).choice;
    const Outcome outcome = Train(InProcessCluster(3, 3), options, Until(30));
    EXPECT_EQ(first, stop > 8 ? outcome.choice : "");
    ExpectRepeatedByItsChoice(outcome, Until(30));
  }
}

TEST_F(TunerTest, AnotherNumberOfWorkersChoosesAgain) {
  const RunOptions options = Saving(Compressing("auto"), NewFolder(), 0);
  Train(FarCluster(3), options, Until(12));
  EXPECT_THAT(Train(FarCluster(2), options, Until(22)).choice, HasSubstr("alone=20"));
}

TEST_F(TunerTest, WorkersThatFinishOrMeetBeforeTheChoiceHaveItToo) {
  const Program program = [&](TestWorker& worker, int rank) {
    StepUntil(worker, rank, 2);
    ASSERT_OK(worker.server->Finish());
    ASSERT_OK(worker.server->AllGather(""));
    ASSERT_OK(worker.server->Result());
    StepUntil(worker, rank, rank == 0 ? 4 : 25);
  };
  ExpectRepeatedByItsChoice(Train(FarCluster(3), Compressing("auto"), program), program);
}

TEST_F(TunerTest, AWorkerThatIsLostBeforeTheChoiceGetsItWhenItComesBack) {
  struct Death {};
  std::vector<Cluster> clusters = FarCluster(2);
  std::vector<Outcome> ends(2);
  absl::Notification has_chosen;
  std::atomic<int> end = 1 << 20;
  InThreads(2, [&](int rank) {
    clusters[rank].min_workers = 1;
    try {
      if (rank == 1) {
        TestWorker worker(start_, optimizer_, Compressing("auto"), clusters[rank]);
        ASSERT_OK(worker.server->Resume());
        StepUntil(worker, rank, 3);
        throw Death();
      }
    } catch (const Death&) {
      has_chosen.WaitForNotification();
    }
    TestWorker worker(start_, optimizer_, Compressing("auto"), clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    if (rank == 1) end = static_cast<int>(worker.server->progress().steps) + 300;
    for (int step = 1; step <= end; ++step) {
      StepUntil(worker, rank, step);
      if (rank == 0 && step == 9) has_chosen.Notify();
    }
    ASSERT_OK(worker.server->Finish());
    ends[rank] = {worker.Values(), worker.server->progress().chosen_compression};
  });
  EXPECT_THAT(ends[0].choice, HasSubstr("alone=8"));
  EXPECT_EQ(ends[1].choice, ends[0].choice);
  EXPECT_TRUE(AllNear(ends[1].weights, ends[0].weights));
}

}  // namespace
}  // namespace gradwire::testing
