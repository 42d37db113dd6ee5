#include "cc/engine/pass_clock.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

namespace gradwire {
namespace {

using Clock = std::chrono::steady_clock;

thread_local int64_t nanos_waited = 0;

}  // namespace

struct PassClock::State {
  enum class Phase : uint8_t { kOutside, kForward, kBackward };

  absl::Duration Until(Clock::time_point time) {
    return absl::FromChrono(time - std::exchange(mark, time));
  }

  void EndBackward() {
    if (phase == Phase::kBackward && last_node > mark) lap.backward += Until(last_node);
    phase = Phase::kOutside;
  }

  void SeeForward() {
    if (phase == Phase::kForward) return;
    EndBackward();
    lap.data += Until(Clock::now());
    phase = Phase::kForward;
  }

  void SeeNode() {
    last_node = Clock::now();
    if (phase != Phase::kBackward)
      (phase == Phase::kForward ? lap.forward : lap.rest) += Until(last_node);
    phase = Phase::kBackward;
  }

  Phase phase = Phase::kOutside;
  // The lap has all the time up to this.
  Clock::time_point mark = Clock::now();
  Clock::time_point last_node;
  Lap lap;
};

namespace {

// LibTorch's callbacks carry no context, and may still run after they have been removed.
struct Clocks {
  std::mutex mutex;
  std::set<PassClock::State*> all;
  at::CallbackHandle callback = 0;
};

Clocks& TheClocks() {
  static auto* const clocks = new Clocks;
  return *clocks;
}

void Tell(void (PassClock::State::*event)()) {
  const std::scoped_lock lock(TheClocks().mutex);
  for (PassClock::State* each : TheClocks().all) (each->*event)();
}

// Autograd numbers the nodes that it records on a thread.
thread_local std::optional<uint64_t> nodes_seen;
thread_local int nodes_running = 0;

bool HasRecorded() {
  const uint64_t nodes = at::sequence_number::peek();
  return std::exchange(nodes_seen, nodes).value_or(nodes) != nodes;
}

std::unique_ptr<at::ObserverContext> AtStart(const at::RecordFunction& function) {
  const bool has_recorded = HasRecorded();
  if (has_recorded && nodes_running == 0) Tell(&PassClock::State::SeeForward);
  if (function.scope() == at::RecordScope::BACKWARD_FUNCTION && nodes_running++ == 0)
    Tell(&PassClock::State::SeeNode);
  return nullptr;
}

void AtEnd(const at::RecordFunction& function, at::ObserverContext* /*context*/) {
  const bool has_recorded = HasRecorded();
  if (has_recorded && nodes_running == 0) Tell(&PassClock::State::SeeForward);
  if (function.scope() == at::RecordScope::BACKWARD_FUNCTION && --nodes_running == 0)
    Tell(&PassClock::State::SeeNode);
}

}  // namespace

PassClock::PassClock() : state_(std::make_unique<State>()) {
  Clocks& clocks = TheClocks();
  const std::scoped_lock lock(clocks.mutex);
  if (clocks.all.empty()) {
    clocks.callback = at::addGlobalCallback(
        at::RecordFunctionCallback(AtStart, AtEnd)
            .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
  }
  clocks.all.insert(state_.get());
  HasRecorded();
  nanos_waited = 0;
}

PassClock::~PassClock() {
  Clocks& clocks = TheClocks();
  const std::scoped_lock lock(clocks.mutex);
  clocks.all.erase(state_.get());
  if (clocks.all.empty()) at::removeCallback(clocks.callback);
}

PassClock::Lap PassClock::Read() {
  const std::scoped_lock lock(TheClocks().mutex);
  state_->EndBackward();
  state_->lap.rest += state_->Until(Clock::now());
  state_->lap.waiting = absl::Nanoseconds(std::exchange(nanos_waited, 0));
  return std::exchange(state_->lap, {});
}

void PassClock::NoteWait(absl::Duration time) { nanos_waited += absl::ToInt64Nanoseconds(time); }

}  // namespace gradwire
