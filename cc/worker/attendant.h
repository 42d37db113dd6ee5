#ifndef GRADWIRE_CC_WORKER_ATTENDANT_H_
#define GRADWIRE_CC_WORKER_ATTENDANT_H_

#include <functional>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace gradwire {

// The thread that answers a summons for a program that is busy elsewhere. It first waits a moment,
// in which a program that is training comes to its next step and answers there.
// Safe for concurrent use.
class Attendant {
 public:
  // `attend` returns false to be called again later.
  explicit Attendant(std::function<bool()> attend);
  ~Attendant();

  void Wake();

 private:
  // Returns false once the thread is to end.
  bool AwaitSummons();

  absl::Mutex mutex_;
  bool woken_ ABSL_GUARDED_BY(mutex_) = false;
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_ATTENDANT_H_
