#ifndef GRADWIRE_CC_TESTING_MANUAL_ENV_H_
#define GRADWIRE_CC_TESTING_MANUAL_ENV_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/env.h"

namespace gradwire::testing {

// An Env with one thread, whose clock moves only when it is told to, or while that thread waits.
// Its nonces are 1, 2, 3 and so on, so that a script can name them.
class ManualEnv final : public Env {
 public:
  // Runs the timers that come due, each at its time.
  void Pass(absl::Duration time) {
    const absl::Time end = now_ + time;
    while (!timers_.empty() && timers_.begin()->first <= end) {
      const auto timer = timers_.extract(timers_.begin());
      now_ = std::max(now_, timer.key());
      timer.mapped()();
    }
    now_ = end;
  }

  absl::Time Now() override { return now_; }
  uint64_t Nonce() override { return ++nonces_; }
  void Log(Level /*level*/, absl::string_view /*line*/) override {}
  void After(absl::Duration delay, Task task) override {
    timers_.emplace(now_ + delay, std::move(task));
  }
  void Spawn(Task /*task*/) override { throw std::logic_error("ManualEnv has only one thread"); }

  // No timer runs meanwhile, so nothing can bring `done` about.
  bool AwaitFor(absl::Mutex& /*mutex*/, absl::FunctionRef<bool()> done,
                absl::Duration longest) override {
    if (done()) return true;
    if (longest == absl::InfiniteDuration()) throw std::logic_error("this wait would never end");
    now_ += std::max(longest, absl::ZeroDuration());
    return false;
  }

 private:
  absl::Time now_ = absl::UnixEpoch();
  uint64_t nonces_ = 0;
  std::multimap<absl::Time, Task> timers_;
};

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_MANUAL_ENV_H_
