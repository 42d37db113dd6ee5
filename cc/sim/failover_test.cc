// Jobs with two copies, in which each process in turn is killed at each message.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "cc/plan/view.h"
#include "cc/sim/history.h"
#include "cc/sim/scenario.h"
#include "cc/sim/simulation.h"
#include "cc/testing/status_matchers.h"

namespace gradwire::sim {
namespace {

using Kind = Fault::Kind;
using Promise = Scenario::Promise;
using ::testing::HasSubstr;

constexpr absl::Duration kTimeout = absl::Seconds(4);
constexpr absl::Duration kForGood = absl::InfiniteDuration();

Scenario Job(int workers, int servers, int steps) {
  Scenario scenario;
  scenario.cluster = ClusterOf(workers, servers, /*copies=*/2);
  scenario.cluster.min_workers = 1;
  scenario.cluster.timeout = kTimeout;
  scenario.cluster.start_timeout = 2 * kTimeout;
  scenario.promise = Promise::kOthersGoOn;
  scenario.steps_by_rank.assign(workers, steps);
  scenario.compute_time = scenario.disk_time = absl::Milliseconds(5);
  return scenario;
}

Fault AfterRepair(Kind kind, std::string host, absl::Duration length, int step) {
  return {kind, std::move(host), "", length, step, /*arrivals=*/1, /*awaits_repair=*/true};
}

// Has the last fault strike at each message from its step on, up to the job's end.
void Sweep(
    Scenario scenario, absl::FunctionRef<void(const History&)> check = [](const History&) {}) {
  for (int& arrivals = scenario.faults.back().arrivals;; ++arrivals) {
    const Result result = Simulate(scenario);
    ASSERT_OK(result.verdict) << Describe(scenario);
    if (result.history.strikes.size() == scenario.faults.size()) {
      check(result.history);
      continue;
    }
    EXPECT_GT(arrivals, 40) << Describe(scenario);
    return;
  }
}

std::vector<absl::Status> FailuresIn(const History& history) {
  std::vector<absl::Status> failures;
  for (const Call& each : history.calls) {
    if (each.launch == 0 && each.outcome == Call::Outcome::kFailed) failures.push_back(each.status);
  }
  return failures;
}

// Time passes only in messages, computing and the disk, unless something has waited for a timeout.
void ExpectNoLongPause(const History& history) {
  for (const Call& each : history.calls) {
    if (each.launch == 0 && each.kind == Call::Kind::kStep && each.Succeeded()) {
      EXPECT_LT(each.end - each.start, kTimeout / 8) << Describe(each);
    }
  }
}

TEST(FailoverTest, AnyWorkerThatHostsShardsMayDieAtAnyMessage) {
  for (int rank = 0; rank < 3; ++rank) {
    Scenario scenario = Job(3, /*servers=*/0, /*steps=*/2);
    scenario.recipe.clip_global_norm = 1e6;
    scenario.recipe.checkpoint_every = scenario.gather_after = 2;
    scenario.faults = {AfterRepair(Kind::kKill, WorkerHost(rank), kForGood, /*step=*/2)};
    Sweep(scenario, ExpectNoLongPause);
  }
}

TEST(FailoverTest, ALossAtAnyMessageOfTheStartLeavesNobodyWaiting) {
  for (const auto& [servers, victim] :
       {std::pair(0, WorkerHost(0)), std::pair(0, WorkerHost(2)), std::pair(2, ServerHost(0))}) {
    for (const Kind kind : {Kind::kKill, Kind::kCut}) {
      Scenario scenario = Job(4, servers, /*steps=*/1);
      scenario.promise = Promise::kNoMore;
      scenario.faults = {{kind, victim, "", 5 * kTimeout, /*step=*/0, /*arrivals=*/1}};
      Sweep(scenario);
    }
  }
}

TEST(FailoverTest, AFounderThatIsReplacedBeforeTheFirstViewIsStoredLeavesNobodyWaiting) {
  Scenario scenario = Job(2, /*servers=*/0, /*steps=*/1);
  scenario.promise = Promise::kNoMore;
  for (int arrivals = 1; arrivals < 30; ++arrivals) {
    scenario.faults = {{Kind::kCut, kWitnessHost, "", kTimeout / 8, /*step=*/0, arrivals},
                       {Kind::kKill, WorkerHost(0), "", kTimeout / 16, /*step=*/0, arrivals + 1}};
    ASSERT_OK(Simulate(scenario).verdict) << Describe(scenario);
  }
}

TEST(FailoverTest, WithStalenessToo) {
  for (int rank = 0; rank < 3; ++rank) {
    Scenario scenario = Job(3, /*servers=*/0, /*steps=*/3);
    scenario.cluster.staleness = 1;
    scenario.faults = {AfterRepair(Kind::kKill, WorkerHost(rank), kForGood, /*step=*/2)};
    Sweep(scenario, ExpectNoLongPause);
  }
}

TEST(FailoverTest, AServersDeathAtAnyMessageChangesNoBit) {
  for (int server = 0; server < 3; ++server) {
    Scenario scenario = Job(2, /*servers=*/3, /*steps=*/3);
    scenario.promise = Promise::kUnharmed;
    scenario.oracle = Scenario::Oracle::kTwin;
    scenario.recipe = {3, 40, /*adam=*/true, "preset=dore"};
    scenario.faults = {AfterRepair(Kind::kKill, ServerHost(server), kForGood, /*step=*/2)};
    Sweep(scenario, ExpectNoLongPause);
  }
}

TEST(FailoverTest, AWorkerOfAJobWithServersMayDieAtAnyMessage) {
  Scenario scenario = Job(2, /*servers=*/2, /*steps=*/3);
  scenario.faults = {AfterRepair(Kind::kKill, WorkerHost(0), kForGood, /*step=*/2)};
  Sweep(scenario, ExpectNoLongPause);
}

// The first loss is followed by a change of view, a repair, a return and another repair.
TEST(FailoverTest, ASecondDeathAtAnyMessageIsSurvivedOrNamed) {
  for (const std::string& victim : {WorkerHost(1), WorkerHost(2), std::string(kWitnessHost)}) {
    Scenario scenario = Job(3, /*servers=*/0, /*steps=*/6);
    scenario.promise = Promise::kNoMore;
    scenario.compute_time = absl::Milliseconds(60);
    scenario.recipe.checkpoint_every = 0;
    scenario.save_after = 1;
    scenario.faults = {{Kind::kKill, WorkerHost(0), "", absl::Milliseconds(150), /*step=*/3, 1},
                       {Kind::kKill, victim, "", kForGood, /*step=*/3, 1}};
    int lost = 0;
    int survived = 0;
    Sweep(scenario, [&](const History& history) {
      const bool is_lost = absl::c_any_of(FailuresIn(history), [](const absl::Status& each) {
        return absl::StrContains(each.message(), "every copy of shard") ||
               absl::StrContains(each.message(), "the job needs a new view");
      });
      const bool has_finished = absl::c_any_of(history.calls, [](const Call& each) {
        return each.launch == 0 && each.kind == Call::Kind::kFinish && each.Succeeded();
      });
      EXPECT_TRUE(is_lost || has_finished) << ::testing::PrintToString(FailuresIn(history));
      (is_lost ? lost : survived) += 1;
    });
    EXPECT_GT(lost, 0) << victim;
    EXPECT_GT(survived, 0) << victim;
  }
}

TEST(FailoverTest, AHandOverSurvivesADeathAtAnyMessage) {
  for (int server = 0; server < 3; ++server) {
    Scenario scenario = Job(2, /*servers=*/3, /*steps=*/4);
    scenario.promise = Promise::kNoMore;
    scenario.oracle = Scenario::Oracle::kTwin;
    scenario.recipe = {3, 40, /*adam=*/true, "topk:0.25"};
    scenario.compute_time = absl::Milliseconds(100);
    scenario.faults = {{Kind::kStop, ServerHost(0), "", kForGood, /*step=*/2, 1},
                       {Kind::kKill, ServerHost(server), "", kForGood, /*step=*/2, 1}};
    Sweep(scenario,
          [](const History& history) { EXPECT_THAT(FailuresIn(history), ::testing::IsEmpty()); });
  }
}

TEST(FailoverTest, EachProcessDiesInTurnAndComesBackToItsShare) {
  Scenario scenario = Job(4, /*servers=*/0, /*steps=*/50);
  scenario.compute_time = absl::Milliseconds(100);
  scenario.gathers_first = true;
  for (int rank = 0; rank < 4; ++rank)
    scenario.faults.push_back(
        AfterRepair(Kind::kKill, WorkerHost(rank), absl::Milliseconds(50), 2 + 10 * rank));
  const Result result = Simulate(scenario);
  ASSERT_OK(result.verdict);
  EXPECT_THAT(FailuresIn(result.history), ::testing::IsEmpty());
  const proto::View& view = result.history.view;
  EXPECT_EQ(view.losses(), 4);
  EXPECT_EQ(view.hosts_size(), 4);
  for (const Host& each : view.hosts()) EXPECT_TRUE(HoldsAny(view, each.id()));
  // Each newcomer is told what the first gathering gave.
  EXPECT_EQ(absl::c_count_if(result.history.calls,
                             [](const Call& each) { return each.gathered.size() == 4; }),
            8);
}

TEST(FailoverTest, ARestartedWitnessIsGivenTheViewAndDecidesTheNextLoss) {
  Scenario scenario = Job(3, /*servers=*/0, /*steps=*/30);
  scenario.compute_time = absl::Milliseconds(200);
  scenario.faults = {AfterRepair(Kind::kKill, kWitnessHost, absl::Milliseconds(300), /*step=*/2),
                     AfterRepair(Kind::kKill, WorkerHost(0), kForGood, /*step=*/5)};
  const Result result = Simulate(scenario);
  ASSERT_OK(result.verdict);
  EXPECT_EQ(result.history.view.losses(), 1);
}

TEST(FailoverTest, OfTwoSidesThatEachHaveEveryShardOnlyOneGoesOn) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Scenario scenario = Job(2, /*servers=*/0, /*steps=*/4);
    scenario.seed = seed;
    scenario.faults = {{Kind::kCut, WorkerHost(0), WorkerHost(1), 10 * kTimeout, /*step=*/2,
                        static_cast<int>(seed) + 1}};
    const Result result = Simulate(scenario);
    ASSERT_OK(result.verdict);
    EXPECT_EQ(absl::c_count_if(result.history.calls,
                               [](const Call& each) {
                                 return each.launch == 0 && each.step_after == 4 &&
                                        each.kind == Call::Kind::kFinish;
                               }),
              1)
        << seed;
  }
}

TEST(FailoverTest, AWorkerWhoseOwnLinkComesBackDoesNotDropTheOther) {
  for (int seed = 0; seed < 200; ++seed) {
    Scenario scenario = Job(2, /*servers=*/0, /*steps=*/20);
    scenario.seed = seed;
    scenario.compute_time = absl::Milliseconds(200);
    scenario.weather.loss = 0.2;
    scenario.faults = {
        AfterRepair(Kind::kCut, WorkerHost(0), (0.6 + seed / 600.0) * kTimeout, /*step=*/2)};
    ASSERT_OK(Simulate(scenario).verdict) << Describe(scenario);
  }
}

// Whether to save again depends on the answer, which a new coordinator must repeat as it was.
TEST(FailoverTest, AllAgreeOnAPartingCheckpointThoughSomeHearFromTheNextCoordinator) {
  for (int seed = 0; seed < 100; ++seed) {
    Scenario scenario = Job(4, /*servers=*/0, /*steps=*/6);
    scenario.seed = seed;
    scenario.oracle = Scenario::Oracle::kAgreement;
    scenario.recipe = {3, 40, /*adam=*/true, "every=2"};
    scenario.recipe.checkpoint_every = 1;
    scenario.weather.loss = 0.2;
    scenario.faults = {{Kind::kThrow, WorkerHost(0), "", kForGood, /*step=*/2, 1 + seed}};
    ASSERT_OK(Simulate(scenario).verdict) << Describe(scenario);
  }
}

TEST(FailoverTest, WithOneCopyADeathIsAnErrorAtOnce) {
  for (const auto& [servers, victim, name] :
       {std::tuple(0, WorkerHost(0), "worker 0"), std::tuple(0, WorkerHost(2), "worker 2"),
        std::tuple(2, ServerHost(0), "server 0"), std::tuple(2, ServerHost(1), "server 1")}) {
    Scenario scenario = Job(3, servers, /*steps=*/3);
    scenario.cluster.copies = 1;
    scenario.promise = Promise::kAllHear;
    scenario.faults = {{Kind::kKill, victim, "", kForGood, /*step=*/2, /*arrivals=*/5}};
    const Result result = Simulate(scenario);
    ASSERT_OK(result.verdict);
    EXPECT_EQ(FailuresIn(result.history).size(), servers == 0 ? 2 : 3);
    for (const Call& each : result.history.calls) {
      if (each.outcome != Call::Outcome::kFailed) continue;
      EXPECT_THAT(each.status.message(), HasSubstr(name));
      EXPECT_LT(each.end - result.history.strikes[0], kTimeout / 16) << victim;
    }
  }
}

}  // namespace
}  // namespace gradwire::sim
