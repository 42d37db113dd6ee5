#include "cc/sim/simulation.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <set>
#include <sstream>
#include <utility>

#include "cc/sim/draw.h"
#include "cc/sim/history.h"
#include "cc/sim/scenario.h"
#include "cc/testing/status_matchers.h"

namespace gradwire::sim {
namespace {

using Kind = Call::Kind;
using Outcome = Call::Outcome;

TEST(SimulationTest, EverySeedIsExactAndKeepsItsPromise) {
  std::set<std::pair<Kind, Outcome>> seen;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    const Result result = Simulate(DrawScenario(seed));
    EXPECT_OK(result.verdict) << "See it with: tools/bazel run //cc/sim:explore -- --trace="
                              << seed;
    for (const Call& each : result.history.calls) seen.emplace(each.kind, each.outcome);
  }
  // The faults do strike, and everywhere.
  for (const Kind kind : {Kind::kResume, Kind::kStep, Kind::kFinish}) {
    for (const Outcome outcome : {Outcome::kDone, Outcome::kFailed, Outcome::kKilled})
      EXPECT_EQ(seen.count({kind, outcome}), 1);
  }
  for (const Kind kind : {Kind::kGather, Kind::kSave, Kind::kStop})
    EXPECT_EQ(seen.count({kind, Outcome::kDone}), 1);
  for (const Outcome outcome : {Outcome::kSkipped, Outcome::kRejoined})
    EXPECT_EQ(seen.count({Kind::kStep, outcome}), 1);
}

TEST(SimulationTest, ASeedReplaysItsTraceAndNoOtherSeedHasIt) {
  std::set<uint64_t> digests;
  constexpr uint64_t kSeeds = 30;
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    const Scenario scenario = DrawScenario(seed);
    std::ostringstream first;
    std::ostringstream second;
    const uint64_t digest = Simulate(scenario, &first).digest;
    // To be traced changes nothing.
    EXPECT_EQ(Simulate(scenario).digest, digest) << seed;
    Simulate(scenario, &second);
    EXPECT_THAT(first.str(), ::testing::HasSubstr("gets"));
    EXPECT_TRUE(first.str() == second.str()) << seed;
    digests.insert(digest);
  }
  EXPECT_EQ(digests.size(), kSeeds);
}

}  // namespace
}  // namespace gradwire::sim
