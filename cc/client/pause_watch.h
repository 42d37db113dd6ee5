#ifndef GRADWIRE_CC_CLIENT_PAUSE_WATCH_H_
#define GRADWIRE_CC_CLIENT_PAUSE_WATCH_H_

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/async.h"
#include "cc/base/env.h"

namespace gradwire {

// Notices when this process has not run for so long that its job may have given it up. To a worker
// that thaws, it is the others that seem to have gone. Safe for concurrent use.
class PauseWatch {
 public:
  // Takes the job's timeout, and keeps a timer running.
  PauseWatch(Env& env, absl::Duration timeout);

  // Returns `failure`, which begins with the pause if there has just been one.
  absl::Status Explain(const absl::Status& failure);

 private:
  void KeepTicking();
  void Tick() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Env& env_;
  const absl::Duration timeout_;
  absl::Mutex mutex_;
  absl::Time last_tick_ ABSL_GUARDED_BY(mutex_);
  absl::Duration pause_ ABSL_GUARDED_BY(mutex_);
  absl::Time pause_end_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  Lifeline lifeline_{env_};
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_PAUSE_WATCH_H_
