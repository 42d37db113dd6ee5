#include "cc/worker/stop_request.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace gradwire {

absl::Status StopRequest::MakeAndWait(absl::Duration timeout) {
  const absl::Time deadline = env_.Now() + timeout;
  std::shared_ptr<Client> client;
  {
    const absl::MutexLock lock(&mutex_);
    client = client_.lock();
    if (!client) return absl::UnavailableError("this worker is not in its job, and so cannot save");
    waiting_ = true;
  }
  client->Summon();
  client->Pause(timeout);
  const absl::MutexLock lock(&mutex_);
  // The client ends a moment before the job has been told.
  env_.AwaitFor(
      mutex_, [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return idle_; }, deadline - env_.Now());
  if (outcome_) return *outcome_;
  const absl::Status end = client->status();
  if (absl::IsOutOfRange(end)) return absl::OkStatus();
  return !end.ok() ? end
                   : absl::DeadlineExceededError(absl::StrCat("the job did not save within ",
                                                              absl::FormatDuration(timeout)));
}

void StopRequest::Follow(const std::shared_ptr<Client>& client) {
  const absl::MutexLock lock(&mutex_);
  client_ = client;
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
