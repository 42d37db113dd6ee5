#include "cc/plan/tuning.h"

#include <gtest/gtest.h>

#include <cmath>

#include "cc/codec/compression.h"
#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

constexpr double kBytes = 5.3e6;

// Of two workers that host the shards, which makes an exchange cross the link once.
proto::Measures On(double megabits, double round_trip_millis, double batch_millis = 0) {
  proto::Measures measures;
  measures.set_seconds_a_byte(8e-6 / megabits);
  measures.set_round_trip_seconds(round_trip_millis / 1e3);
  measures.set_batch_seconds(batch_millis / 1e3);
  return measures;
}

TEST(TuningTest, ALinkIsFastByItsSpeedOrByTheSmallnessOfTheModel) {
  EXPECT_TRUE(IsFastLink(On(10000, 0.2), 4e9));
  EXPECT_TRUE(IsFastLink(On(1000, 0.2), 1e5));
  EXPECT_FALSE(IsFastLink(On(1000, 0.2), kBytes));
  EXPECT_FALSE(IsFastLink(On(10000, 40), kBytes));
}

TEST(TuningTest, SlowerLinksGetCoarserCodecsAndLongerDelays) {
  EXPECT_EQ(SpecForSlowLink(On(1000, 2, 20), kBytes), "int8; every=12; delay=4; last=int8");
  EXPECT_EQ(SpecForSlowLink(On(100, 40, 20), kBytes), "int4; every=28; delay=14; last=int4");
  EXPECT_EQ(SpecForSlowLink(On(10, 100, 20), kBytes),
            "topk:0.1,values=int2; every=60; delay=30; last=int2");
}

TEST(TuningTest, LongBatchesAreExchangedOneByOne) {
  EXPECT_EQ(SpecForSlowLink(On(1000, 2, 1000), kBytes), "exact; every=1");
  EXPECT_EQ(SpecForSlowLink(On(100, 2, 1000), kBytes), "int8; every=1");
}

TEST(TuningTest, AnyMeasuresGiveASpecWhoseDelayIsAtMostHalfItsSteps) {
  for (const double megabits : {1e-9, 1.0, 1e3, HUGE_VAL}) {
    for (const double round_trip : {0.0, 1.0, 1e6}) {
      for (const double batch : {0.0, 1.0, 30.0, 1e7}) {
        const auto chosen =
            Compression::Parse(SpecForSlowLink(On(megabits, round_trip, batch), kBytes));
        ASSERT_OK(chosen.status());
        EXPECT_GE(chosen->every, 1);
        EXPECT_LE(2 * chosen->delay, chosen->every);
      }
    }
  }
}

}  // namespace
}  // namespace gradwire
