// Narrow windows, which few seeds come upon. Each test has its last fault strike at one message
// after another.

#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "cc/client/cluster.h"
#include "cc/sim/scenario.h"
#include "cc/sim/simulation.h"
#include "cc/testing/status_matchers.h"

namespace gradwire::sim {
namespace {

using Kind = Fault::Kind;
using Promise = Scenario::Promise;

constexpr absl::Duration kTimeout = absl::Seconds(4);
constexpr absl::Duration kForGood = absl::InfiniteDuration();

// With no servers the workers host the shards. With any, the job outlives all its workers but one.
Scenario Job(std::vector<int> steps_by_rank, int servers) {
  Scenario scenario;
  scenario.cluster = ClusterOf(static_cast<int>(steps_by_rank.size()), servers);
  scenario.cluster.timeout = kTimeout;
  scenario.cluster.start_timeout = 2 * kTimeout;
  scenario.cluster.sum_over_workers = true;
  if (servers > 0) scenario.cluster.min_workers = 1;
  scenario.promise = servers > 0 ? Promise::kOthersGoOn : Promise::kNoMore;
  scenario.steps_by_rank = std::move(steps_by_rank);
  scenario.compute_time = scenario.disk_time = absl::Milliseconds(5);
  return scenario;
}

Scenario WithLocalSteps(Scenario scenario, int steps, int checkpoint_every) {
  scenario.cluster.local_steps = LocalSteps{steps, /*outer_rate=*/1, /*outer_momentum=*/0};
  scenario.recipe.checkpoint_every = checkpoint_every;
  return scenario;
}

void Sweep(Scenario scenario, Kind kind, int rank, int step, absl::Duration length = kForGood) {
  Fault& fault = scenario.faults.emplace_back(Fault{kind, WorkerHost(rank), "", length, step});
  for (fault.arrivals = 1; fault.arrivals <= 50; ++fault.arrivals) {
    scenario.seed = fault.arrivals;
    ASSERT_OK(Simulate(scenario).verdict) << Describe(scenario);
  }
}

TEST(RacesTest, AWorkerThatWasGivenUpIsNotHandedALaterStep) {
  Sweep(Job({4, 4, 4}, /*servers=*/2), Kind::kFreeze, /*rank=*/0, /*step=*/2, 0.51 * kTimeout);
}

TEST(RacesTest, WorkersThatWaitToFinishGetTheStepsOfOneThatIsLost) {
  Scenario scenario = Job({1, 1, 4}, /*servers=*/1);
  // The shards have then applied all that was decided.
  scenario.nan_rank = 2;
  scenario.nan_step = 3;
  Sweep(scenario, Kind::kKill, /*rank=*/2, /*step=*/3);
}

TEST(RacesTest, ACheckpointWhoseLeaderIsLostDoesNotCountAsSaved) {
  Scenario scenario = Job({2, 2}, /*servers=*/1);
  scenario.recipe.checkpoint_every = 2;
  Sweep(scenario, Kind::kKill, /*rank=*/0, /*step=*/3);
}

TEST(RacesTest, StopFailsIfTheWriteOfTheLastStepDoes) {
  Scenario scenario = Job({3, 3}, /*servers=*/0);
  scenario.recipe.checkpoint_every = 1;
  scenario.faults = {{Kind::kStop, WorkerHost(1), "", kForGood, /*step=*/2, /*arrivals=*/1}};
  Sweep(scenario, Kind::kKill, /*rank=*/0, /*step=*/2);
}

TEST(RacesTest, UnsentChangesAreSummedIfTheJobSums) {
  Sweep(WithLocalSteps(Job({1, 5, 5}, /*servers=*/0), /*steps=*/2, /*checkpoint_every=*/0),
        Kind::kStop, /*rank=*/1, /*step=*/2);
}

TEST(RacesTest, AWorkerThatHasNotSteppedResumesFromItsOwnWeights) {
  Scenario scenario =
      WithLocalSteps(Job({4, 4}, /*servers=*/0), /*steps=*/3, /*checkpoint_every=*/0);
  scenario.compute_time = absl::Milliseconds(100);
  Sweep(scenario, Kind::kThrow, /*rank=*/1, /*step=*/0);
}

TEST(RacesTest, AJobThatStoppedWhileOneWorkerWaitedToSaveResumes) {
  Scenario scenario =
      WithLocalSteps(Job({6, 6}, /*servers=*/0), /*steps=*/2, /*checkpoint_every=*/3);
  scenario.compute_time = absl::Seconds(2);
  Sweep(scenario, Kind::kStop, /*rank=*/1, /*step=*/3);
}

TEST(RacesTest, WorkersThatMissedACheckpointCanSaveTheLastOne) {
  Scenario scenario = Job({3, 1, 1}, /*servers=*/2);
  scenario.recipe.checkpoint_every = 3;
  Sweep(scenario, Kind::kKill, /*rank=*/0, /*step=*/4);
}

TEST(RacesTest, TheLastCheckpointHasTheUnsentChangeOfAWorkerThatFinishedEarly) {
  Sweep(WithLocalSteps(Job({2, 1, 2}, /*servers=*/1), /*steps=*/2, /*checkpoint_every=*/1),
        Kind::kKill, /*rank=*/2, /*step=*/1);
}

TEST(RacesTest, AWorkerThatIsGivenUpAsItJoinsGetsNoWeightsOfSeveralSteps) {
  Scenario scenario = Job({4, 4, 4}, /*servers=*/3);
  scenario.weather.delay = 0.3;
  scenario.weather.lateness = kTimeout / 32;
  for (const int step : {0, 1}) Sweep(scenario, Kind::kFreeze, /*rank=*/1, step, 0.9 * kTimeout);
}

TEST(RacesTest, AFinishAfterAStopSavesTheChangeThatTheLastCheckpointLacks) {
  Sweep(WithLocalSteps(Job({7, 2}, /*servers=*/2), /*steps=*/3, /*checkpoint_every=*/1),
        Kind::kStop, /*rank=*/0, /*step=*/4);
}

TEST(RacesTest, StopFailsWhileItsWorkerIsJoiningAgainWithUnsavedSteps) {
  Scenario scenario = Job({4, 4}, /*servers=*/1);
  scenario.cluster.min_workers = 2;
  scenario.promise = Promise::kNoMore;
  scenario.recipe.checkpoint_every = 0;
  scenario.faults = {{Kind::kKill, ServerHost(0), "", kTimeout / 10, /*step=*/2, /*arrivals=*/1}};
  Sweep(scenario, Kind::kStop, /*rank=*/1, /*step=*/2);
}

TEST(RacesTest, ALateRequestToLeaveIsNoSignOfASecondProcess) {
  Scenario scenario = Job({1, 1, 1}, /*servers=*/1);
  scenario.promise = Promise::kNoMore;
  scenario.weather.delay = 0.5;
  scenario.weather.lateness = kTimeout / 32;
  Fault& fault = scenario.faults.emplace_back(Fault{Kind::kKill, "", "", kForGood, /*step=*/2});
  for (scenario.seed = 0; scenario.seed < 200; ++scenario.seed) {
    fault.arrivals = static_cast<int>(1 + scenario.seed % 20);
    ASSERT_OK(Simulate(scenario).verdict) << Describe(scenario);
  }
}

TEST(RacesTest, HeartbeatsThatAreLostDoNotEndAWorkerWhoseVotesGetThrough) {
  Scenario scenario = Job({9, 9}, /*servers=*/1);
  scenario.promise = Promise::kUnharmed;
  scenario.compute_time = kTimeout / 10;
  scenario.weather.loss = 0.5;
  scenario.faults = {
      {Kind::kFreeze, ServerHost(0), "", 0.55 * kTimeout, /*step=*/1, /*arrivals=*/1}};
  for (scenario.seed = 0; scenario.seed < 200; ++scenario.seed)
    ASSERT_OK(Simulate(scenario).verdict) << Describe(scenario);
}

}  // namespace
}  // namespace gradwire::sim
