#ifndef GRADWIRE_CC_SIM_WORLD_H_
#define GRADWIRE_CC_SIM_WORLD_H_

#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/env.h"
#include "cc/sim/dice.h"
#include "cc/sim/trace.h"

namespace gradwire::sim {

class World;

// The Env of one simulated process. Its threads are fibers, which give way only in AwaitFor, and
// each starts or wakes a random moment late, so that the seed decides their order.
class Process final : public Env {
 public:
  Process(World& world, std::string host) : world_(world), host_(std::move(host)) {}

  // Names its machine. A process that is started again has the same one.
  const std::string& host() const { return host_; }

  // A dead process runs on, so that it frees its memory. The network and the disk ignore it.
  bool alive() const { return alive_; }
  void Kill();

  // Nothing in it runs before `thaw`, as under SIGSTOP.
  void FreezeUntil(absl::Time thaw);
  absl::Time thaw() const { return thaw_; }

  bool HasThreads() const { return !threads_.empty(); }

  // Adds a line to the trace, as Trace::Print does.
  void Print(absl::FunctionRef<std::string()> line);

  absl::Time Now() override;
  uint64_t Nonce() override;
  void Log(Level level, absl::string_view line) override;
  void After(absl::Duration delay, Task task) override;
  void Spawn(Task task) override;
  // Ends the program if it would have to wait outside a thread, as in a timer or a Done.
  bool AwaitFor(absl::Mutex& mutex, absl::FunctionRef<bool()> done, absl::Duration longest) override
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

 private:
  friend class World;
  struct Thread;

  // Runs `task`, and then wakes the threads that it has given what they wait for.
  void Run(Task task);
  void Wake(const std::weak_ptr<Thread>& thread, absl::Duration delay);

  World& world_;
  const std::string host_;
  bool alive_ = true;
  absl::Time thaw_ = absl::InfinitePast();
  std::list<std::shared_ptr<Thread>> threads_;
  std::shared_ptr<Thread> running_;
};

// Virtual time, and the processes that run in it. Everything happens on the calling thread, one
// event at a time, in an order that the seed decides. Code takes no time, and processes must share
// no memory that one of them waits on.
class World {
 public:
  // `trace` must outlive it.
  World(uint64_t seed, Trace& trace) : dice_(seed), trace_(trace) {}

  absl::Time now() const { return now_; }
  Dice& dice() { return dice_; }
  Trace& trace() { return trace_; }

  // The process lasts as long as the world.
  Process& Start(std::string host) { return processes_.emplace_back(*this, std::move(host)); }
  // The one whose event is running.
  Process& current() const { return *current_; }

  // Has `process` run `task` at `time`, or once it has thawed.
  void At(absl::Time time, Process& process, Env::Task task);

  // Runs events until `done`, which it returns, or for `longest`.
  bool RunUntil(absl::FunctionRef<bool()> done, absl::Duration longest);

 private:
  struct Event {
    // For a heap whose top is the earliest.
    bool operator<(const Event& other) const {
      return time != other.time ? time > other.time : number > other.number;
    }

    absl::Time time;
    uint64_t number;
    Process* process;
    Env::Task task;
  };

  Dice dice_;
  Trace& trace_;
  absl::Time now_ = absl::UnixEpoch();
  std::deque<Process> processes_;
  Process* current_ = nullptr;
  uint64_t events_made_ = 0;
  std::vector<Event> events_;
};

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_WORLD_H_
