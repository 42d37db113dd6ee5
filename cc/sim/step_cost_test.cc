#include "cc/sim/step_cost.h"

#include <gtest/gtest.h>

namespace gradwire::sim {
namespace {

TEST(StepCostTest, AWorkersCostDoesNotGrowWithTheNumberOfWorkers) {
  const StepCost few = MeasureStep({/*workers=*/8}).value();
  // A push and a read for each of four shards, and a vote. The rest are heartbeats.
  EXPECT_GE(few.worker.messages_sent, 9);
  EXPECT_LT(few.worker.messages_sent, 10);
  for (const int workers : {64, 256}) {
    const StepCost many = MeasureStep({workers}).value();
    EXPECT_EQ(many.worker.messages_sent, few.worker.messages_sent);
    EXPECT_EQ(many.worker.messages_received, few.worker.messages_received);
    // From 128 on, a rank or a count of workers takes a second byte, and a message has up to four.
    const double longer_numbers = workers < 128 ? 0 : 4 * few.worker.messages_sent;
    EXPECT_LE(many.worker.bytes_sent, few.worker.bytes_sent + longer_numbers);
    EXPECT_LE(many.worker.bytes_received, few.worker.bytes_received + longer_numbers);
    EXPECT_DOUBLE_EQ(many.coordinator.messages_received / workers,
                     few.coordinator.messages_received / 8);
  }
}

}  // namespace
}  // namespace gradwire::sim
