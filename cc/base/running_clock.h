#ifndef GRADWIRE_CC_BASE_RUNNING_CLOCK_H_
#define GRADWIRE_CC_BASE_RUNNING_CLOCK_H_

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/time/time.h"

namespace gradwire {

// A clock that all but stands still while its process does: under SIGSTOP, in a frozen container
// or on a suspended machine. Others could not be heard in that time, so it must not count against
// their deadlines. Not safe for concurrent use.
class RunningClock {
 public:
  // How often a thread that waits should read a clock with the default gap.
  static constexpr absl::Duration kTick = absl::Milliseconds(100);

  // Of the time between two readings, at most `longest_gap` counts.
  explicit RunningClock(absl::Duration longest_gap = 10 * kTick) : longest_gap_(longest_gap) {}

  // Compare it only with other readings of this clock.
  absl::Time Now() {
    const auto before = std::exchange(read_at_, std::chrono::steady_clock::now());
    return now_ += std::min(absl::FromChrono(read_at_ - before), longest_gap_);
  }

 private:
  const absl::Duration longest_gap_;
  std::chrono::steady_clock::time_point read_at_ = std::chrono::steady_clock::now();
  absl::Time now_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_RUNNING_CLOCK_H_
