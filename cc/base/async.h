#ifndef GRADWIRE_CC_BASE_ASYNC_H_
#define GRADWIRE_CC_BASE_ASYNC_H_

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/env.h"

namespace gradwire {

// Takes the result of an operation, once and on any thread. It must not wait.
template <class T>
using Done = std::function<void(absl::StatusOr<T>)>;

// Calls `start` with a Done, and waits until that has been given a result.
template <class T>
absl::StatusOr<T> AwaitResult(Env& env, absl::FunctionRef<void(Done<T>)> start) {
  struct Box {
    absl::Mutex mutex;
    std::optional<absl::StatusOr<T>> result ABSL_GUARDED_BY(mutex);
  };
  const auto box = std::make_shared<Box>();
  start([box](absl::StatusOr<T> result) {
    const absl::MutexLock lock(&box->mutex);
    box->result = std::move(result);
  });
  const absl::MutexLock lock(&box->mutex);
  env.Await(box->mutex,
            [&]() ABSL_SHARED_LOCKS_REQUIRED(box->mutex) { return box->result.has_value(); });
  return *std::move(box->result);  // NOLINT(bugprone-unchecked-optional-access): it was awaited.
}

// Lets an object hand out timers and callbacks that may come after it has gone. Make it the last
// member, so that it is the first to be destroyed. Safe for concurrent use.
class Lifeline {
 public:
  explicit Lifeline(Env& env) : env_(env) {}
  Lifeline(const Lifeline&) = delete;

  ~Lifeline() { Cut(); }

  // Waits for the tied functions that are running, so none of those may call it.
  void Cut() {
    State& state = *state_;
    const absl::MutexLock lock(&state.mutex);
    state.cut = true;
    env_.Await(state.mutex,
               [&]() ABSL_SHARED_LOCKS_REQUIRED(state.mutex) { return state.running == 0; });
  }

  // Returns a function that calls `function` while this lives, and afterwards does nothing.
  template <class Function>
  auto Tie(Function function) const {
    // NOLINTNEXTLINE(performance-unnecessary-value-param): some functions take them over.
    return [state = state_, function = std::move(function)](auto... arguments) mutable {
      if (!state->Enter()) return;
      const absl::Cleanup leave = [&state] { state->Leave(); };
      function(std::move(arguments)...);
    };
  }

 private:
  struct State {
    bool Enter() {
      const absl::MutexLock lock(&mutex);
      if (!cut) ++running;
      return !cut;
    }
    void Leave() {
      const absl::MutexLock lock(&mutex);
      --running;
    }

    absl::Mutex mutex;
    int running ABSL_GUARDED_BY(mutex) = 0;
    bool cut ABSL_GUARDED_BY(mutex) = false;
  };

  Env& env_;
  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_ASYNC_H_
