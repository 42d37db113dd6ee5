#ifndef GRADWIRE_CC_BASE_CAPPED_CLOCK_H_
#define GRADWIRE_CC_BASE_CAPPED_CLOCK_H_

#include <algorithm>

#include "absl/time/time.h"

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

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_CAPPED_CLOCK_H_
