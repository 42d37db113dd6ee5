// Who gets a seat, and who is given up. The workers are scripts, and the clock is the test's.

#include "cc/server/coordinator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/env.h"
#include "cc/plan/plan.h"
#include "cc/testing/status_matchers.h"
#include "proto/cluster.pb.h"

namespace gradwire {
namespace {

using ::testing::AllOf;
using testing::FailsWith;
using ::testing::HasSubstr;

constexpr auto kRefused = absl::StatusCode::kFailedPrecondition;
constexpr absl::Duration kTimeout = absl::Seconds(8);

// A process. It asks to join until it is welcomed, and then repeats its latest request.
struct Process {
  uint64_t job() const { return request.job(); }

  proto::CoordinatorRequest request;
  bool running = true;
  absl::Status end;
  std::vector<std::string> news;
};

// No request here asks to be held, so nothing needs a timer or waits.
struct ScriptedEnv : Env {
  absl::Time Now() override { return now; }
  uint64_t Nonce() override { return ++nonces; }
  void Log(Level /*level*/, absl::string_view /*line*/) override {}
  void After(absl::Duration /*delay*/, Task /*task*/) override { ADD_FAILURE(); }
  void Spawn(Task /*task*/) override { ADD_FAILURE(); }
  bool AwaitFor(absl::Mutex& /*mutex*/, absl::FunctionRef<bool()> done,
                absl::Duration /*longest*/) override {
    return done();
  }

  absl::Time now = absl::UnixEpoch();
  uint64_t nonces = 0;
};

class CoordinatorTest : public ::testing::Test {
 public:
  Process& Start(const std::string& job_name, uint32_t rank, uint32_t workers = 2,
                 uint64_t seed = 0) {
    Process& process = processes.emplace_back();
    process.request.set_rank(rank);
    proto::Join& join = *process.request.mutable_join();
    join.set_protocol(kProtocolVersion);
    join.set_token(++tokens);
    join.set_job_name(job_name);
    join.set_timeout_millis(absl::ToInt64Milliseconds(kTimeout));
    join.set_start_timeout_millis(60'000);
    join.set_idle_timeout_millis(600'000);
    join.set_recovering(recovering);
    join.mutable_spec()->set_workers(workers);
    join.mutable_spec()->set_min_workers(1);
    join.mutable_spec()->set_servers(1);
    join.mutable_spec()->set_seed(seed);
    Call(process);
    Settle();
    return process;
  }

  void Call(Process& process) {
    if (!process.running || !process.end.ok()) return;
    absl::StatusOr<proto::CoordinatorReply> reply;
    coordinator.Handle(process.request, [&](auto answer) { reply = std::move(answer); });
    process.end = reply.status();
    if (!reply.ok() || reply->pending()) return;
    process.news.insert(process.news.end(), reply->news().begin(), reply->news().end());
    if (reply->has_welcome()) {
      process.request.set_job(reply->welcome().job());
      process.request.set_member(reply->welcome().member());
    }
    process.request.mutable_heartbeat();
  }

  // Lets every call that is due come back, with no time passing.
  void Settle() {
    for (int round = 0; round < 3; ++round) {
      for (Process& each : processes) Call(each);
    }
  }

  // `gradwire serve` asks for the status all along, and may well be first after a pause.
  void Pass(absl::Duration time) {
    for (const absl::Time end = now + time; now < end; now += kTimeout / 16) {
      coordinator.Describe();
      Settle();
    }
  }

  static proto::CoordinatorRequest& Next(Process& process) {
    process.request.set_serial(process.request.serial() + 1);
    return process.request;
  }

  void Step(Process& process) {
    Next(process).mutable_vote()->set_kind(proto::Vote::CHECK);
    Settle();
  }

  void Leave(const std::vector<Process*>& workers) {
    for (Process* each : workers) Next(*each).mutable_leave();
    Settle();
  }

  ScriptedEnv env;
  absl::Time& now = env.now;
  bool recovering = false;
  uint64_t tokens = 0;
  Coordinator coordinator{env};
  std::deque<Process> processes;
};

TEST_F(CoordinatorTest, TwoNamedJobsTakeTurnsInWhateverOrderTheirWorkersCome) {
  for (const bool after_a_loss : {false, true}) {
    recovering = after_a_loss;
    std::array<int, 4> order = {0, 1, 2, 3};
    do {
      processes.clear();
      std::array<Process*, 4> all{};
      for (const int each : order) all[each] = &Start(each < 2 ? "a" : "b", each % 2);
      if (all[0]->job() == 0) std::reverse(all.begin(), all.end());
      ASSERT_NE(all[0]->job(), 0);
      EXPECT_EQ(all[1]->job(), all[0]->job());
      Pass(kTimeout / 2);
      EXPECT_EQ(all[2]->job() | all[3]->job(), 0);
      Leave({all[0], all[1]});
      ASSERT_NE(all[2]->job(), 0);
      EXPECT_EQ(all[3]->job(), all[2]->job());
      Leave({all[2], all[3]});
      for (const Process* each : all) EXPECT_TRUE(absl::IsOutOfRange(each->end)) << each->end;
    } while (std::next_permutation(order.begin(), order.end()));
  }
}

TEST_F(CoordinatorTest, AStrangerDoesNotGetALostWorkersSeatAndIsToldBothNames) {
  Process& survivor = Start("ours", 0);
  Start("ours", 1).running = false;
  Pass(kTimeout);
  const Process& named = Start("theirs", 1);
  const Process& nameless = Start("", 1);
  Step(survivor);
  Pass(2 * kTimeout);
  EXPECT_THAT(named.end, AllOf(FailsWith(kRefused, "of the job \"theirs\""),
                               FailsWith(kRefused, "the job \"ours\" is still running")));
  EXPECT_THAT(nameless.end, FailsWith(kRefused, "of a job with no name"));
  const Process& restarted = Start("ours", 1);
  Step(survivor);
  EXPECT_EQ(restarted.job(), survivor.job());
}

TEST_F(CoordinatorTest, WorkersThatWereGivenDifferentNamesAreToldBoth) {
  const Process& first = Start("a", 0);
  const Process& second = Start("b", 1);
  Pass(absl::Seconds(62));
  EXPECT_THAT(first.end,
              FailsWith(kRefused, "This is the job \"a\", and worker 1 of the job \"b\""));
  EXPECT_THAT(second.end, FailsWith(kRefused, "worker 0 of 2 did not join"));
}

TEST_F(CoordinatorTest, TwoJobsThatCannotBeToldApartAreRefusedInWhateverOrderTheyCome) {
  for (const char* name : {"", "same"}) {
    std::array<int, 4> ranks = {0, 0, 1, 1};
    do {
      processes.clear();
      for (const int rank : ranks) Start(name, rank);
      Pass(kTimeout);
      for (const Process& each : processes) {
        EXPECT_THAT(
            each.end,
            AllOf(FailsWith(kRefused, "two live processes claim to be worker"),
                  FailsWith(kRefused, "GRADWIRE_JOB, Cluster.optJobName or Cluster::job_name")));
      }
    } while (std::next_permutation(ranks.begin(), ranks.end()));
  }
}

TEST_F(CoordinatorTest, AJobThatMayHaveSwappedWorkersDoesNotSucceedByFinishingQuickly) {
  Process& first = Start("", 0);
  Process& second = Start("", 1);
  Start("", 1);
  Leave({&first, &second});
  for (const Process& each : processes) EXPECT_THAT(each.end, FailsWith(kRefused, "GRADWIRE_JOB"));
}

TEST_F(CoordinatorTest, ADoubleThatComesLaterOrFromAnotherProgramIsRefusedAlone) {
  const Process& first = Start("", 0);
  const Process& second = Start("", 1);
  const Process& other_program = Start("", 0, 2, /*seed=*/1);
  Pass(2 * kTimeout);
  const Process& later = Start("", 1);
  Pass(kTimeout / 4);
  EXPECT_THAT(other_program.end, FailsWith(kRefused, "claim to be worker 0"));
  EXPECT_THAT(later.end, FailsWith(kRefused, "claim to be worker 1"));
  EXPECT_OK(first.end);
  EXPECT_OK(second.end);
}

TEST_F(CoordinatorTest, LateRepeatsOfAJoinAreNoSecondProcess) {
  Process& old = Start("a", 1);
  Process repeats = old;
  Leave({&Start("a", 0), &old});
  const Process& first = Start("a", 0);
  const Process& second = Start("a", 1);
  for (int i = 0; i < 3; ++i) Call(repeats);
  Pass(kTimeout);
  EXPECT_NE(first.job(), 0);
  EXPECT_OK(first.end);
  EXPECT_OK(second.end);
}

TEST_F(CoordinatorTest, AWorkerWhoseRefusalIsLostHearsItAgain) {
  const Process& worker = Start("a", 1);
  Process repeat = worker;
  Pass(absl::Seconds(61));
  ASSERT_THAT(worker.end, FailsWith(kRefused, "did not join"));
  Call(repeat);
  EXPECT_EQ(repeat.end, worker.end);
}

TEST_F(CoordinatorTest, AWorkerThatRestartsBeforeTheJobBeginsIsAmongItsFounders) {
  for (const bool before_the_other : {false, true}) {
    processes.clear();
    Start("", 1).running = false;
    Process& first = Start("", before_the_other ? 1 : 0);
    Process& second = Start("", before_the_other ? 0 : 1);
    Pass(kTimeout);
    ASSERT_NE(first.job(), 0);
    EXPECT_EQ(second.job(), first.job());
    Leave({&first, &second});
    EXPECT_TRUE(absl::IsOutOfRange(first.end)) << first.end;
  }
}

TEST_F(CoordinatorTest, AWorkerThatRestartsJustAfterTheStartIsNoDouble) {
  Process& survivor = Start("", 0);
  Start("", 1).running = false;
  const Process& restarted = Start("", 1);
  Pass(kTimeout);
  Step(survivor);
  EXPECT_OK(survivor.end);
  EXPECT_EQ(restarted.job(), survivor.job());
}

TEST_F(CoordinatorTest, APauseOfTheCoordinatorCountsAgainstNobody) {
  const Process& early = Start("", 0);
  now += absl::Hours(1);
  Pass(kTimeout);
  const Process& late = Start("", 1);
  now += absl::Hours(1);
  Pass(kTimeout);
  EXPECT_OK(early.end);
  EXPECT_OK(late.end);
  EXPECT_EQ(coordinator.Describe().state(), "training");
}

TEST_F(CoordinatorTest, WorkersThatAllPauseAreGivenTheWholeTimeout) {
  Start("", 0);
  Start("", 1);
  for (const double share : {0.9, 1.1}) {
    for (Process& each : processes) each.running = false;
    Pass(share * kTimeout);
    for (Process& each : processes) each.running = true;
    Pass(kTimeout);
    for (const Process& each : processes) {
      EXPECT_EQ(each.end.ok(), share < 1) << each.end;
      if (share > 1) {
        EXPECT_THAT(each.end.message(), HasSubstr("no worker of the job sent anything for 8s"));
      }
    }
  }
}

TEST_F(CoordinatorTest, AJobThatWasKilledWholeMakesWayAfterHalfTheTimeout) {
  for (const char* next_name : {"", "another"}) {
    processes.clear();
    Start("", 0);
    Start("", 1);
    for (Process& each : processes) each.running = false;
    Process& first = Start(next_name, 0);
    Process& second = Start(next_name, 1);
    Pass(0.7 * kTimeout);
    EXPECT_NE(first.job(), 0);
    Leave({&first, &second});
  }
}

TEST_F(CoordinatorTest, AJobThatLosesItsLastWorkerSaysHow) {
  Process& only = Start("", 0, 1);
  only.request.mutable_fail()->set_reason("a bad batch");
  Settle();
  EXPECT_EQ(coordinator.Describe().last_end(),
            "no worker of the job is left. Worker 0 failed: a bad batch");
}

TEST_F(CoordinatorTest, OnlyTheLatestNewsIsKeptForAWorkerThatHearsNone) {
  Process& idle = Start("", 0, 3);
  Process& steady = Start("", 1, 3);
  Process* flapping = &Start("", 2, 3);
  Next(idle).mutable_gather()->set_finishing(true);
  for (int i = 0; i < 200; ++i) {
    flapping->request.mutable_fail();
    Settle();
    flapping = &Start("", 2, 3);
    Step(steady);
  }
  flapping->request.mutable_fail();
  Next(steady).mutable_gather()->set_finishing(true);
  Settle();
  EXPECT_EQ(steady.news.size(), 401);
  ASSERT_EQ(idle.news.size(), 257);
  EXPECT_EQ(idle.news.front(), "Of the job's news, 145 lines are left out.");
  EXPECT_EQ(idle.news.back(), steady.news.back());
}

}  // namespace
}  // namespace gradwire
