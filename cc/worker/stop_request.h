#ifndef GRADWIRE_CC_WORKER_STOP_REQUEST_H_
#define GRADWIRE_CC_WORKER_STOP_REQUEST_H_

#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/env.h"
#include "cc/client/client.h"

namespace gradwire {

// Lets any thread, such as one that handles SIGTERM, have a worker save and leave its job.
// Safe for concurrent use.
class StopRequest {
 public:
  explicit StopRequest(Env& env) : env_(env) {}

  // Summons the workers, and waits until this one has answered or its client has ended.
  absl::Status MakeAndWait(absl::Duration timeout);

  // The rest is for the worker.
  void Follow(const std::shared_ptr<Client>& client);
  // Returns whether a request is waiting. If so, Answer must follow.
  bool Take();
  bool IsWaiting();
  void Answer(const absl::Status& outcome);

 private:
  Env& env_;
  absl::Mutex mutex_;
  std::weak_ptr<Client> client_ ABSL_GUARDED_BY(mutex_);
  bool waiting_ ABSL_GUARDED_BY(mutex_) = false;
  bool idle_ ABSL_GUARDED_BY(mutex_) = true;
  std::optional<absl::Status> outcome_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_STOP_REQUEST_H_
