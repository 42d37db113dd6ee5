#ifndef GRADWIRE_CC_BASE_RUNNING_CLOCK_H_
#define GRADWIRE_CC_BASE_RUNNING_CLOCK_H_

#include <algorithm>

#include "absl/time/time.h"
#include "cc/base/env.h"

namespace gradwire {

// A clock that stands still while nobody reads it. Its owner reads it often, so a long gap is time
// in which the owner did not run, and no deadline of another process should pass in that.
// Not safe for concurrent use.
class CappedClock {
 public:
  explicit CappedClock(absl::Time start) : now_(start), last_reading_(start) {}

  // Moves on as far as `outer` has since the last reading, but by `longest_gap` at most.
  absl::Time Read(absl::Time outer, absl::Duration longest_gap) {
    now_ += std::clamp(outer - last_reading_, absl::ZeroDuration(), longest_gap);
    last_reading_ = outer;
    return now_;
  }

  // As of the last reading.
  absl::Time now() const { return now_; }

 private:
  absl::Time now_;
  absl::Time last_reading_;
};

// A clock that all but stands still while its process does: under SIGSTOP, in a frozen container
// or on a suspended machine. Others could not be heard in that time, so it must not count against
// their deadlines. Not safe for concurrent use.
class RunningClock {
 public:
  // How often a thread that waits should read a clock with the default gap.
  static constexpr absl::Duration kTick = absl::Milliseconds(100);

  // Of the time between two readings, at most `longest_gap` counts.
  explicit RunningClock(Env& env = Env::System(), absl::Duration longest_gap = 10 * kTick)
      : env_(env), longest_gap_(longest_gap) {}

  // Compare it only with other readings of this clock.
  absl::Time Now() { return clock_.Read(env_.Now(), longest_gap_); }

 private:
  Env& env_;
  const absl::Duration longest_gap_;
  CappedClock clock_{env_.Now()};
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_RUNNING_CLOCK_H_
