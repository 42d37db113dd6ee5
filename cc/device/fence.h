#ifndef GRADWIRE_CC_DEVICE_FENCE_H_
#define GRADWIRE_CC_DEVICE_FENCE_H_

#include <c10/core/Device.h>
#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <memory>
#include <vector>

namespace gradwire {

// A point in the work that some streams have been given. The functions throw what ATen throws.
// Any thread may wait for a fence that no longer changes.
class Fence {
 public:
  // Puts the fence behind all that `stream` has been given so far, too.
  void Follow(c10::Stream stream);

  // Blocks this thread until that work is done.
  void Wait() const;

  // Has `stream` start no later work until then. This thread goes on.
  void HoldBack(c10::Stream stream) const;

 private:
  struct Destroy {
    void operator()(c10::Event* event) const;
  };

  std::vector<c10::Stream> streams_;
  std::vector<std::unique_ptr<c10::Event, Destroy>> events_;
};

// Keeps the work of threads that take turns in order, though each has its own current streams.
// The functions throw what ATen throws. Not safe for concurrent use.
class Handover {
 public:
  void Watch(c10::Device device);

  // Has this thread's streams wait for those of the last turn, on every device that is watched.
  void TakeOver();

 private:
  std::vector<c10::Stream> last_;
};

// The stream that this thread's operators run on.
c10::Stream CurrentStream(c10::Device device);

// A stream for work that may run beside the current one's. Calls in a row give different ones.
c10::Stream SideStream(c10::Device device);

}  // namespace gradwire

#endif  // GRADWIRE_CC_DEVICE_FENCE_H_
