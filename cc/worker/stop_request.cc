#include "cc/worker/stop_request.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace gradwire {

absl::Status StopRequest::MakeAndWait(absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  std::shared_ptr<Session> session;
  {
    const absl::MutexLock lock(&mutex_);
    session = session_.lock();
    if (!session) return absl::OkStatus();
    waiting_ = true;
  }
  if (session->Summon().ok()) session->Pause(deadline - absl::Now());
  const absl::MutexLock lock(&mutex_);
  // The session ends a moment before the job has been told.
  mutex_.AwaitWithDeadline(absl::Condition(&idle_), deadline);
  if (outcome_) return *outcome_;
  const absl::Status end = session->status();
  if (absl::IsOutOfRange(end)) return absl::OkStatus();
  return !end.ok() ? end
                   : absl::DeadlineExceededError(absl::StrCat("the job did not save within ",
                                                              absl::FormatDuration(timeout)));
}

void StopRequest::Follow(const std::shared_ptr<Session>& session) {
  const absl::MutexLock lock(&mutex_);
  session_ = session;
}

bool StopRequest::Take() {
  const absl::MutexLock lock(&mutex_);
  idle_ = !waiting_;
  return std::exchange(waiting_, false);
}

bool StopRequest::IsWaiting() {
  const absl::MutexLock lock(&mutex_);
  return waiting_;
}

void StopRequest::Answer(const absl::Status& outcome) {
  const absl::MutexLock lock(&mutex_);
  outcome_ = outcome;
  idle_ = true;
}

}  // namespace gradwire
