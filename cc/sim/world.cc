#include "cc/sim/world.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "cc/sim/fiber.h"

namespace gradwire::sim {
namespace {

// How late a timer or a thread may be.
constexpr absl::Duration kLateness = absl::Microseconds(200);

}  // namespace

struct Process::Thread {
  explicit Thread(Task task) : fiber(std::move(task)) {}

  Fiber fiber;
  // What it waits for, unless it is about to run.
  const absl::FunctionRef<bool()>* awaited = nullptr;
};

void Process::Kill() {
  alive_ = false;
  thaw_ = absl::InfinitePast();
}

void Process::FreezeUntil(absl::Time thaw) { thaw_ = std::max(thaw_, thaw); }

void Process::Print(absl::FunctionRef<std::string()> line) {
  if (alive_) world_.trace().Print(Now(), host_, line);
}

absl::Time Process::Now() { return world_.now(); }

uint64_t Process::Nonce() { return world_.dice().Next() | 1; }

void Process::Log(Level /*level*/, absl::string_view line) {
  Print([&] { return absl::StrCat("logs: ", line); });
}

void Process::After(absl::Duration delay, Task task) {
  world_.At(Now() + delay + world_.dice().UpTo(kLateness), *this, std::move(task));
}

void Process::Spawn(Task task) {
  Wake(threads_.emplace_back(std::make_shared<Thread>(std::move(task))), absl::ZeroDuration());
}

bool Process::AwaitFor(absl::Mutex& mutex, absl::FunctionRef<bool()> done, absl::Duration longest) {
  if (done()) return true;
  if (longest <= absl::ZeroDuration()) return false;
  if (running_ == nullptr) {
    std::cerr << host_ << " has waited in a timer or a callback\n";
    std::abort();
  }
  Thread& self = *running_;
  const absl::Time deadline = Now() + longest;
  if (deadline != absl::InfiniteFuture()) Wake(running_, longest);
  // The deadline of an earlier wait may wake it too.
  do {
    self.awaited = &done;
    mutex.Unlock();
    self.fiber.Suspend();
    mutex.Lock();
  } while (!done() && Now() < deadline);
  return done();
}

void Process::Run(Task task) {
  std::exchange(task, nullptr)();
  for (const std::shared_ptr<Thread>& each : threads_) {
    if (each->awaited == nullptr || !(*each->awaited)()) continue;
    each->awaited = nullptr;
    Wake(each, absl::ZeroDuration());
  }
}

void Process::Wake(const std::weak_ptr<Thread>& thread, absl::Duration delay) {
  After(delay, [this, thread] {
    running_ = thread.lock();
    if (running_ == nullptr) return;
    running_->awaited = nullptr;
    running_->fiber.Resume();
    if (running_->fiber.finished()) threads_.remove(running_);
    running_ = nullptr;
  });
}

void World::At(absl::Time time, Process& process, Env::Task task) {
  events_.push_back({std::max(time, now_), events_made_++, &process, std::move(task)});
  std::push_heap(events_.begin(), events_.end());
}

bool World::RunUntil(absl::FunctionRef<bool()> done, absl::Duration longest) {
  const absl::Time end = now_ + longest;
  while (!done()) {
    if (events_.empty() || events_.front().time > end) {
      now_ = end;
      return false;
    }
    std::pop_heap(events_.begin(), events_.end());
    Event event = std::move(events_.back());
    events_.pop_back();
    now_ = event.time;
    Process& process = *event.process;
    if (process.thaw() > now_) {
      At(process.thaw() + dice_.UpTo(kLateness), process, std::move(event.task));
      continue;
    }
    trace_.Mix(absl::ToUnixNanos(now_) + event.number);
    current_ = &process;
    process.Run(std::move(event.task));
  }
  return true;
}

}  // namespace gradwire::sim
