#ifndef GRADWIRE_CC_ENGINE_PASS_CLOCK_H_
#define GRADWIRE_CC_ENGINE_PASS_CLOCK_H_

#include <memory>

#include "absl/time/time.h"

namespace gradwire {

// Tells a program's time apart by watching LibTorch's operators on all threads, so it needs no help
// from the training loop. Safe for concurrent use.
class PassClock {
 public:
  struct Lap {
    // Before a forward pass, which starts with the first operator that autograd records.
    absl::Duration data;
    absl::Duration forward;
    absl::Duration backward;
    // After the last backward pass, and any forward pass that had none.
    absl::Duration rest;
    // What the calling thread has given to NoteWait. It is part of the others.
    absl::Duration waiting;
  };

  PassClock();
  PassClock(const PassClock&) = delete;
  PassClock& operator=(const PassClock&) = delete;
  ~PassClock();

  // Returns the time since the last call, or since this was made.
  Lap Read();

  static void NoteWait(absl::Duration time);

  struct State;

 private:
  const std::unique_ptr<State> state_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ENGINE_PASS_CLOCK_H_
