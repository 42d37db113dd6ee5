#ifndef GRADWIRE_CC_CLIENT_PAUSE_WATCH_H_
#define GRADWIRE_CC_CLIENT_PAUSE_WATCH_H_

#include <thread>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace gradwire {

// Notices when this process has not run for so long that its job may have given it up. To a worker
// that thaws, it is the others that seem to have gone. Safe for concurrent use.
class PauseWatch {
 public:
  // Takes the job's timeout, and starts a thread.
  explicit PauseWatch(absl::Duration timeout);
  ~PauseWatch();

  // Returns `failure`, which begins with the pause if there has just been one.
  absl::Status Explain(const absl::Status& failure);

 private:
  void Tick();

  const absl::Duration timeout_;
  absl::Mutex mutex_;
  absl::Time last_tick_;
  absl::Duration pause_;
  absl::Time pause_end_ = absl::InfinitePast();
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_PAUSE_WATCH_H_
