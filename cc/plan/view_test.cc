#include "cc/plan/view.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"

namespace gradwire {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Its id is its member.
Host Worker(uint32_t rank, uint32_t member, uint32_t machine = 0) {
  proto::Join join;
  join.set_token(member);
  join.set_address(absl::StrCat("machine-", machine, ":", member));
  return HostOfWorker(rank, member, join);
}

proto::View JobOf(uint32_t workers, uint32_t on_a_machine = 1000) {
  std::vector<Host> hosts;
  hosts.reserve(workers);
  for (uint32_t rank = 0; rank < workers; ++rank)
    hosts.push_back(Worker(rank, rank + 1, rank / on_a_machine));
  return FirstView(/*job=*/7, hosts, workers, /*two_copies=*/true);
}

std::vector<int> Loads(const proto::View& view) {
  std::vector<int> loads;
  for (const Host& host : view.hosts()) {
    int& load = loads.emplace_back();
    for (int shard = 0; shard < view.shards_size(); ++shard)
      load += Holds(view, host.id(), shard) ? 1 : 0;
  }
  return loads;
}

TEST(ViewTest, AWholeJobIsARingThatNeedsNoRepair) {
  const proto::View view = JobOf(4);
  for (int shard = 0; shard < 4; ++shard)
    EXPECT_THAT(view.shards(shard).hosts(), ElementsAre(shard + 1, (shard + 1) % 4 + 1));
  EXPECT_EQ(Repaired(view, {}, {}).number(), view.number());
}

TEST(ViewTest, ANewcomerPutsOutTheLastOwnerOfItsAddress) {
  Host newcomer = Worker(/*rank=*/1, /*member=*/9);
  newcomer.set_address(Worker(/*rank=*/1, /*member=*/2).address());
  const proto::View view = With(JobOf(3), newcomer);
  EXPECT_EQ(FindHost(view, 2), nullptr);
  EXPECT_NE(FindHost(view, 9), nullptr);
  EXPECT_TRUE(IsWhole(view, 3));
}

TEST(ViewTest, TheCopiesOfAShardAreOnTwoMachinesSoThatAWholeMachineCanGo) {
  const proto::View view = JobOf(8, /*on_a_machine=*/4);
  EXPECT_THAT(Loads(view), ::testing::Each(2));
  const proto::View next =
      Without(view, {{1, "has died"}, {2, "has died"}, {3, "has died"}, {4, "has died"}});
  EXPECT_EQ(next.end(), "");
  EXPECT_EQ(next.coordinator(), 5);
  EXPECT_EQ(next.reign(), next.number());
}

TEST(ViewTest, TheLossOfBothHoldersNamesTheShardAndThem) {
  const proto::View view = Without(Without(JobOf(4), {{2, "has died"}}), {{3, "has died"}});
  EXPECT_THAT(view.end(), HasSubstr("every copy of shard 1 is lost"));
  EXPECT_THAT(view.end(), HasSubstr("Worker 1 at machine-0:2 has died"));
  EXPECT_THAT(view.end(), HasSubstr("Worker 2 at machine-0:3 has died"));
}

TEST(ViewTest, OneThatLeavesHandsEverythingOverUnlessNobodyStays) {
  const proto::View view = JobOf(3);
  const proto::View next = Repaired(view, {1}, {});
  EXPECT_THAT(Loads(next), ElementsAre(0, 3, 3));
  EXPECT_EQ(next.coordinator(), 2);
  EXPECT_EQ(Without(next, {{1, "has died"}}).losses(), 0);
  EXPECT_EQ(Repaired(view, {1, 2, 3}, {}).number(), view.number());
}

TEST(ViewTest, AfterAnyComingsAndGoingsOneRepairMakesTwoEvenCopies) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const uint32_t workers = 2 + random() % 9;
    proto::View view = JobOf(workers);
    for (int turn = 0; turn < 20; ++turn) {
      const auto rank = static_cast<uint32_t>(random() % workers);
      const auto found =
          absl::c_find_if(view.hosts(), [&](const Host& each) { return each.number() == rank; });
      if (found == view.hosts().end()) {
        view = With(view, Worker(rank, view.last_member() + 1));
      } else if (view.hosts_size() > 1) {
        view = Without(view, {{found->id(), "has died"}});
      }
      view = Repaired(view, {}, {});
      ASSERT_TRUE(view.end().empty() && IsWhole(view, workers)) << seed;
      ASSERT_EQ(LeastCopies(view), view.hosts_size() > 1 ? 2 : 1) << seed;
      const std::vector<int> loads = Loads(view);
      ASSERT_LE(*absl::c_max_element(loads) - *absl::c_min_element(loads), 1) << seed;
      ASSERT_EQ(Repaired(view, {}, {}).number(), view.number()) << seed;
    }
  }
}

}  // namespace
}  // namespace gradwire
