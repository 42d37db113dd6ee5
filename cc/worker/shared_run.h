#ifndef GRADWIRE_CC_WORKER_SHARED_RUN_H_
#define GRADWIRE_CC_WORKER_SHARED_RUN_H_

#include <memory>
#include <type_traits>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/cleanup/cleanup.h"
#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/async.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/client.h"
#include "cc/local/local.h"
#include "cc/worker/run.h"
#include "cc/worker/run_options.h"

namespace gradwire {

// A Run that threads take turns at. One of them is its own: it answers a summons for a program that
// is busy elsewhere. Safe for concurrent use.
class SharedRun {
 public:
  // It fails as Run::Create does.
  static absl::StatusOr<std::unique_ptr<SharedRun>> Create(std::shared_ptr<Local> local,
                                                           const RunOptions& options) {
    auto shared = absl::WrapUnique(new SharedRun(EnvOf(options.cluster)));
    GRADWIRE_ASSIGN_OR_RETURN(
        shared->run_, Run::Create(std::move(local), options,
                                  shared->lifeline_.Tie([self = shared.get()] { self->Wake(); })));
    return shared;
  }

  // Waits for its turn, and returns `function(run)`. If that can be an error, so is what it throws.
  template <class Function>
  auto Call(const Function& function) {
    SetBusy(true);
    const absl::Cleanup end_turn = [this] { SetBusy(false); };
    run_->TakeTurn();
    if constexpr (std::is_constructible_v<decltype(function(*run_)), absl::Status>) {
      return CatchAsStatus([&] { return function(*run_); });
    } else {
      return function(*run_);
    }
  }

  // Only for what Run says is constant, or for any thread.
  Run& out_of_turn() { return *run_; }
  Env& env() { return env_; }

 private:
  explicit SharedRun(Env& env) : env_(env) {}

  // A turn may wait for other workers, and so cannot be a mutex; see Env::AwaitFor.
  void SetBusy(bool busy) {
    const absl::MutexLock lock(&mutex_);
    if (busy && busy_)
      env_.Await(mutex_, [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !busy_; });
    busy_ = busy;
  }

  // It first waits a moment, in which a program that is training comes to its next step and answers
  // there.
  void Wake() {
    env_.After(absl::Milliseconds(250), lifeline_.Tie([this] {
      env_.Spawn(lifeline_.Tie([this] {
        if (!Call([](Run& run) { return run.Answer(); })) Wake();
      }));
    }));
  }

  Env& env_;
  absl::Mutex mutex_;
  bool busy_ ABSL_GUARDED_BY(mutex_) = false;
  std::unique_ptr<Run> run_;
  Lifeline lifeline_{env_};
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_SHARED_RUN_H_
