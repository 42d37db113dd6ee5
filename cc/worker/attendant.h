#ifndef GRADWIRE_CC_WORKER_ATTENDANT_H_
#define GRADWIRE_CC_WORKER_ATTENDANT_H_

#include <functional>
#include <utility>

#include "absl/time/time.h"
#include "cc/base/async.h"
#include "cc/base/env.h"

namespace gradwire {

// Answers a summons, on a thread of its own, for a program that is busy elsewhere. It first waits a
// moment, in which a program that is training comes to its next step and answers there.
// Safe for concurrent use.
class Attendant {
 public:
  // `attend` returns false to be called again later.
  Attendant(Env& env, std::function<bool()> attend) : env_(env), attend_(std::move(attend)) {}

  void Wake() {
    env_.After(absl::Milliseconds(250), lifeline_.Tie([this] {
      env_.Spawn(lifeline_.Tie([this] {
        if (!attend_()) Wake();
      }));
    }));
  }

 private:
  Env& env_;
  const std::function<bool()> attend_;
  Lifeline lifeline_{env_};
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_ATTENDANT_H_
