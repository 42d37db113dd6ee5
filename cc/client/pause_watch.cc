#include "cc/client/pause_watch.h"

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"

namespace gradwire {

PauseWatch::PauseWatch(Env& env, absl::Duration timeout)
    : env_(env), timeout_(timeout), last_tick_(env.Now()) {
  KeepTicking();
}

void PauseWatch::KeepTicking() {
  const absl::MutexLock lock(&mutex_);
  Tick();
  env_.After(timeout_ / 32, lifeline_.Tie([this] { KeepTicking(); }));
}

absl::Status PauseWatch::Explain(const absl::Status& failure) {
  const absl::MutexLock lock(&mutex_);
  // After a thaw, the caller may run before the timer does.
  Tick();
  if (last_tick_ - pause_end_ > 2 * timeout_) return failure;
  return Annotate(absl::StrCat("this worker was frozen or suspended for ",
                               absl::FormatDuration(absl::Trunc(pause_, absl::Milliseconds(100))),
                               ", and the others wait only ", absl::FormatDuration(timeout_ / 2),
                               " for a sign of life. That is probably why it then found"),
                  failure);
}

void PauseWatch::Tick() {
  const absl::Time now = env_.Now();
  // The others count half the timeout from the last heartbeat, which came a little earlier.
  if (now - last_tick_ > 0.4 * timeout_) {
    pause_ = now - last_tick_;
    pause_end_ = now;
  }
  last_tick_ = now;
}

}  // namespace gradwire
