#include "cc/client/pause_watch.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cc/base/errors.h"

namespace gradwire {

PauseWatch::PauseWatch(absl::Duration timeout) : timeout_(timeout), last_tick_(absl::Now()) {
  thread_ = std::thread([this] {
    while (!stop_.WaitForNotificationWithTimeout(timeout_ / 32)) Tick();
  });
}

PauseWatch::~PauseWatch() {
  stop_.Notify();
  thread_.join();
}

absl::Status PauseWatch::Explain(const absl::Status& failure) {
  // After a thaw, the caller may run before the thread does.
  Tick();
  const absl::MutexLock lock(&mutex_);
  if (last_tick_ - pause_end_ > 2 * timeout_) return failure;
  return Annotate(absl::StrCat("this worker was frozen or suspended for ",
                               absl::FormatDuration(absl::Trunc(pause_, absl::Milliseconds(100))),
                               ", and the others wait only ", absl::FormatDuration(timeout_ / 2),
                               " for a sign of life. That is probably why it then found"),
                  failure);
}

void PauseWatch::Tick() {
  const absl::MutexLock lock(&mutex_);
  const absl::Time now = absl::Now();
  // The others count half the timeout from the last heartbeat, which came a little earlier.
  if (now - last_tick_ > 0.4 * timeout_) {
    pause_ = now - last_tick_;
    pause_end_ = now;
  }
  last_tick_ = now;
}

}  // namespace gradwire
