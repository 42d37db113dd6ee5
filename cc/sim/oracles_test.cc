// Each oracle is given the history of a good run, with one thing changed.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cc/sim/history.h"
#include "cc/sim/ledger.h"
#include "cc/sim/promises.h"
#include "cc/sim/scenario.h"
#include "cc/sim/simulation.h"
#include "cc/sim/twin.h"
#include "cc/testing/status_matchers.h"

namespace gradwire::sim {
namespace {

auto Finds(const char* problem) { return testing::FailsWith(absl::StatusCode::kInternal, problem); }

class OraclesTest : public ::testing::Test {
 public:
  OraclesTest() {
    scenario.cluster = ClusterOf(/*workers=*/2, /*servers=*/2);
    scenario.cluster.sum_over_workers = true;
    scenario.steps_by_rank = {2, 2};
    const Result result = Simulate(scenario);
    EXPECT_OK(result.verdict);
    history = result.history;
  }

  Call& First(Call::Kind kind) {
    return *absl::c_find_if(history.calls, [&](const Call& each) { return each.kind == kind; });
  }

  void Scale(Call& call, int ticket, float factor, int tensors = 3) const {
    for (int i = 0; i < tensors; ++i)
      call.after[i * scenario.recipe.tensor_size + ticket] *= factor;
  }

  Scenario scenario;
  History history;
};

TEST_F(OraclesTest, TheLedgerFindsAPushThatIsAppliedTwice) {
  Scale(First(Call::Kind::kStep), /*ticket=*/1, 2);
  EXPECT_THAT(CheckLedger(scenario, history), Finds("ticket 1 2 times"));
}

TEST_F(OraclesTest, TheLedgerFindsAPushThatOneShardLacks) {
  Scale(First(Call::Kind::kStep), /*ticket=*/1, 0, /*tensors=*/1);
  EXPECT_THAT(CheckLedger(scenario, history), Finds("only some tensors"));
}

TEST_F(OraclesTest, TheLedgerFindsAStepThatDidNotWait) {
  Scale(First(Call::Kind::kStep), /*ticket=*/1, 0);
  EXPECT_THAT(CheckLedger(scenario, history), Finds("did not wait"));
}

TEST_F(OraclesTest, TheLedgerFindsAPushThatIsLostAtTheEnd) {
  for (Call& each : history.calls) {
    if (each.kind == Call::Kind::kFinish) Scale(each, /*ticket=*/2, 0);
  }
  EXPECT_THAT(CheckLedger(scenario, history), Finds("it lacks step 2"));
}

TEST_F(OraclesTest, TheTwinFindsOneBit) {
  const History twin = history;
  ASSERT_OK(CheckAgainstTwin(history, twin));
  float& weight = First(Call::Kind::kFinish).after[0];
  weight = std::nextafter(weight, 0.0F);
  EXPECT_THAT(CheckAgainstTwin(history, twin), Finds("not those of the same job"));
}

TEST_F(OraclesTest, PromisesFindAnErrorThatNoFaultExcuses) {
  First(Call::Kind::kStep).outcome = Call::Outcome::kFailed;
  EXPECT_THAT(CheckPromises(scenario, history), Finds("it failed"));
}

TEST_F(OraclesTest, PromisesFindAnErrorThatComesLate) {
  scenario.promise = Scenario::Promise::kAllHear;
  scenario.faults = {{Fault::Kind::kKill, ServerHost(1)}};
  Call& step = First(Call::Kind::kStep);
  history.strikes = {step.start};
  step.end = step.start + scenario.cluster.timeout;
  ASSERT_OK(CheckPromises(scenario, history));
  step.end += absl::Milliseconds(1);
  EXPECT_THAT(CheckPromises(scenario, history), Finds("after the fault"));
}

TEST_F(OraclesTest, AJobThatOutlastsItsLaunchHasHung) {
  scenario.cluster.timeout = absl::Seconds(1);
  scenario.cluster.start_timeout = absl::Minutes(10);
  scenario.faults = {{Fault::Kind::kKill, WorkerHost(1), "", absl::InfiniteDuration()}};
  EXPECT_THAT(Simulate(scenario).verdict, Finds("hung"));
}

}  // namespace
}  // namespace gradwire::sim
