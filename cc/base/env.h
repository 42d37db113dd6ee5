#ifndef GRADWIRE_CC_BASE_ENV_H_
#define GRADWIRE_CC_BASE_ENV_H_

#include <cstdint>
#include <functional>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace gradwire {

// Everything about a process that would differ from one run to the next: its clock, its threads,
// its random numbers and its log. Code below cc/rpc gets these from here alone, so that cc/sim can
// run it under a seed. Safe for concurrent use.
class Env {
 public:
  using Task = std::function<void()>;
  // A notice is of nothing wrong, but is worth showing by default.
  enum class Level : uint8_t { kInfo, kNotice, kWarning };
  using LogSink = void (*)(Level level, absl::string_view line);

  // The machine's own, which is never destroyed.
  static Env& System();
  // Has System() log to `sink`. Until then it prints warnings on standard error.
  static void RedirectLog(LogSink sink);

  virtual ~Env() = default;

  // It never goes back, and runs on while the process is frozen. It is not the time of day.
  virtual absl::Time Now() = 0;
  // Returns a number that no other call, in any process, is likely to return. It is never 0.
  virtual uint64_t Nonce() = 0;
  virtual void Log(Level level, absl::string_view line) = 0;
  void Warn(absl::string_view line) { Log(Level::kWarning, line); }

  // Each has `task` run on another thread, and throws if the system has none to give. A timer's
  // task must not wait, since timers share one. Nothing cancels a task; see Lifeline.
  virtual void After(absl::Duration delay, Task task) = 0;
  virtual void Spawn(Task task) = 0;

  // Lets go of `mutex` until `done`, which reads only what that guards, or for `longest`. Returns
  // `done()`. This is the one way to wait, and the caller must hold no other absl::Mutex.
  virtual bool AwaitFor(absl::Mutex& mutex, absl::FunctionRef<bool()> done, absl::Duration longest)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) = 0;
  void Await(absl::Mutex& mutex, absl::FunctionRef<bool()> done)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    AwaitFor(mutex, done, absl::InfiniteDuration());
  }
  void Sleep(absl::Duration time);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_ENV_H_
