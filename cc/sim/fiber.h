#ifndef GRADWIRE_CC_SIM_FIBER_H_
#define GRADWIRE_CC_SIM_FIBER_H_

#include <ucontext.h>

#include <functional>

namespace gradwire::sim {

// A function with a stack of its own, which runs only while its caller waits in Resume. It has its
// own exceptions in flight and its own LibTorch grad mode, as a thread would. All fibers must be on
// one thread.
class Fiber {
 public:
  // `body` starts at the first Resume, and must not throw.
  explicit Fiber(std::function<void()> body);
  Fiber(const Fiber&) = delete;
  // Unless it has finished, what is on its stack is never destroyed.
  ~Fiber();

  // Runs it until it suspends itself or finishes. No fiber may call this.
  void Resume();
  // Returns from Resume. Only the fiber itself may call this.
  void Suspend();

  bool finished() const { return finished_; }

 private:
  // What the Itanium C++ ABI keeps for each thread.
  struct Exceptions {
    void* caught = nullptr;
    unsigned int uncaught = 0;
  };

  static void Start();
  void SwapThreadState();

  std::function<void()> body_;
  char* const stack_;
  ucontext_t own_{};
  ucontext_t caller_{};
  bool finished_ = false;
  // Those of whichever side is not running.
  Exceptions exceptions_;
  bool grad_mode_ = true;
};

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_FIBER_H_
