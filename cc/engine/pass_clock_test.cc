#include "cc/engine/pass_clock.h"

#include <ATen/core/Tensor.h>
#include <gtest/gtest.h>

#include <thread>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

constexpr absl::Duration kPause = absl::Milliseconds(20);

// Each part holds at least its own pauses, and together they hold no more than all the time.
TEST(PassClockTest, CountsEachPauseWhereItFalls) {
  const at::Tensor x = testing::Trainable(testing::Random({8}, 1));
  const auto batch = [&] {
    const at::Tensor data = testing::Random({8}, 2).mul(2);
    absl::SleepFor(kPause);
    const at::Tensor hidden = x.mul(data).exp();
    hidden.register_hook([](const at::Tensor& /*gradient*/) { absl::SleepFor(3 * kPause); });
    absl::SleepFor(2 * kPause);
    hidden.sum().backward();
  };
  const absl::Time start = absl::Now();
  PassClock clock;
  batch();
  std::thread(batch).join();
  absl::SleepFor(5 * kPause);
  PassClock::NoteWait(kPause);
  std::thread(PassClock::NoteWait, kPause).join();
  const PassClock::Lap lap = clock.Read();
  EXPECT_LE(lap.data + lap.forward + lap.backward + lap.rest, absl::Now() - start + kPause / 20);
  EXPECT_GE(lap.data, 2 * kPause);
  EXPECT_GE(lap.forward, 4 * kPause);
  EXPECT_GE(lap.backward, 6 * kPause);
  EXPECT_GE(lap.rest, 5 * kPause);
  EXPECT_EQ(lap.waiting, kPause);

  x.exp();
  const PassClock::Lap idle = clock.Read();
  EXPECT_EQ(idle.forward + idle.backward + idle.waiting, absl::ZeroDuration());
}

}  // namespace
}  // namespace gradwire
