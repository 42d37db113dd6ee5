#include "cc/base/env.h"

#include <atomic>
#include <ctime>
#include <iostream>
#include <map>
#include <random>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"

namespace gradwire {
namespace {

void PrintToErrors(Env::Level level, absl::string_view line) {
  if (level != Env::Level::kInfo) std::cerr << absl::StrCat("gradwire: ", line, "\n");
}

std::atomic<Env::LogSink> log_sink = PrintToErrors;

class SystemEnv : public Env {
 public:
  absl::Time Now() override {
    timespec now{};
    clock_gettime(CLOCK_BOOTTIME, &now);
    return absl::TimeFromTimespec(now);
  }

  uint64_t Nonce() override {
    std::random_device source;
    return std::uniform_int_distribution<uint64_t>(1)(source);
  }

  void Log(Level level, absl::string_view line) override { log_sink.load()(level, line); }

  void After(absl::Duration delay, Task task) override {
    const absl::MutexLock lock(&mutex_);
    if (!ticking_) Spawn([this] { Tick(); });
    ticking_ = true;
    const auto timer = timers_.emplace(Now() + delay, std::move(task));
    if (timer == timers_.begin()) sooner_.Signal();
  }

  void Spawn(Task task) override { std::thread(std::move(task)).detach(); }

  bool AwaitFor(absl::Mutex& mutex, absl::FunctionRef<bool()> done, absl::Duration longest) override
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return mutex.AwaitWithTimeout(absl::Condition(&done), longest);
  }

 private:
  [[noreturn]] void Tick() {
    for (;;) {
      const absl::Status status = CatchAsStatus([task = NextDue()] {
        task();
        return absl::OkStatus();
      });
      if (!status.ok()) Warn(status.message());
    }
  }

  Task NextDue() {
    const absl::MutexLock lock(&mutex_);
    while (timers_.empty() || timers_.begin()->first > Now()) {
      sooner_.WaitWithTimeout(
          &mutex_, timers_.empty() ? absl::InfiniteDuration() : timers_.begin()->first - Now());
    }
    return std::move(timers_.extract(timers_.begin()).mapped());
  }

  absl::Mutex mutex_;
  absl::CondVar sooner_;
  std::multimap<absl::Time, Task> timers_ ABSL_GUARDED_BY(mutex_);
  bool ticking_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

Env& Env::System() {
  static Env& env = *new SystemEnv();
  return env;
}

void Env::RedirectLog(LogSink sink) { log_sink = sink; }

void Env::Sleep(absl::Duration time) {
  absl::Mutex mutex;
  const absl::MutexLock lock(&mutex);
  AwaitFor(mutex, [] { return false; }, time);
}

}  // namespace gradwire
