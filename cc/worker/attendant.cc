#include "cc/worker/attendant.h"

#include <utility>

#include "absl/time/time.h"

namespace gradwire {
namespace {

constexpr absl::Duration kGrace = absl::Milliseconds(250);

}  // namespace

Attendant::Attendant(std::function<bool()> attend)
    : thread_([this, attend = std::move(attend)] {
        while (AwaitSummons()) {
          if (!attend()) Wake();
        }
      }) {}

Attendant::~Attendant() {
  {
    const absl::MutexLock lock(&mutex_);
    woken_ = ending_ = true;
  }
  thread_.join();
}

void Attendant::Wake() {
  const absl::MutexLock lock(&mutex_);
  woken_ = true;
}

bool Attendant::AwaitSummons() {
  const absl::MutexLock lock(&mutex_, absl::Condition(&woken_));
  woken_ = false;
  return !mutex_.AwaitWithTimeout(absl::Condition(&ending_), kGrace);
}

}  // namespace gradwire
