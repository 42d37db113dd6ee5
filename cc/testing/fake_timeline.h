#ifndef GRADWIRE_CC_TESTING_FAKE_TIMELINE_H_
#define GRADWIRE_CC_TESTING_FAKE_TIMELINE_H_

#include <ATen/core/Tensor.h>
#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/types/span.h"

namespace gradwire::testing {

// What the simulated devices have been asked to do.
struct DeviceCounts {
  // An operator on lists counts once if CUDA would take its fast path, and else once for each
  // tensor.
  int64_t launches = 0;
  // How often the host has blocked for work that was given since counting began.
  int64_t waits = 0;
  int64_t copies_to_host = 0;
  int64_t bytes_to_host = 0;
  int64_t copies_from_host = 0;
  int64_t copies_between = 0;
  // The longest chain of copies between devices in which each had to wait for the one before.
  int64_t rounds_between = 0;
  // Those to or from the host whose memory was not pinned.
  int64_t pageable_copies = 0;
  // The most that was allocated on all devices together, above what was when counting began.
  int64_t peak_bytes = 0;
  // Uses of memory, and frees, that no stream or event had ordered after an earlier one.
  int64_t races = 0;
  // Uses of an event while another device was current. CUDA makes a context on that one.
  int64_t stray_events = 0;
};

// The memory and streams of the simulated devices. Their work is really done at once. This keeps
// track of what a real device would have been sure to finish first, with vector clocks. Safe for
// concurrent use.
class Timeline {
 public:
  // For each stream, the number of its last piece of work that is known to be done.
  using Clock = std::map<std::pair<c10::DeviceIndex, c10::StreamId>, int64_t>;

  enum class Work : uint8_t { kLaunch, kCopyToHost, kCopyFromHost, kCopyBetween };

  // The host crashes on a device's address, as it does on a real one.
  static constexpr uintptr_t kDeviceBit = uintptr_t{1} << 62;

  static Timeline& Get();

  static void* OnHost(const void* address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) & ~kDeviceBit);
  }

  // The memory starts as NaNs.
  c10::DataPtr Allocate(size_t bytes, c10::Stream stream);

  // Gives `stream` work that uses the allocations at these addresses. `amount` is of launches, or
  // of bytes. Throws unless a launch has all of them on its device.
  void Give(c10::Stream stream, Work work, int64_t amount, absl::Span<const void* const> reads,
            absl::Span<const void* const> writes);

  // Has `pinned` hold nonsense until the host has waited for the stream's last work, and then
  // `values`.
  void DeliverLater(c10::Stream stream, const at::Tensor& pinned, at::Tensor values);

  Clock Record(c10::Stream stream);
  void HoldBack(c10::Stream stream, const Clock& until);
  void Wait(const Clock& until);
  void Note(int64_t DeviceCounts::* count);

  // Has allocation number `nth` from now throw, as one does when a card is full.
  void RunOutAt(int64_t nth) { allocations_left_ = nth; }

  // Returns the counts since the last call.
  DeviceCounts TakeCounts();

 private:
  struct Allocation {
    size_t bytes;
    c10::Stream stream;
    Clock written;
    Clock used;
  };

  struct Delivery {
    Clock after;
    at::Tensor pinned;
    at::Tensor values;
  };

  static void Free(void* memory);
  void Count(Work work, int64_t amount, const Clock& now, const Clock& clock)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Clock& ClockOf(c10::Stream stream) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<int64_t> allocations_left_ = 0;
  absl::Mutex mutex_;
  std::map<const char*, Allocation> allocations_ ABSL_GUARDED_BY(mutex_);
  std::map<Clock::key_type, Clock> streams_ ABSL_GUARDED_BY(mutex_);
  Clock host_ ABSL_GUARDED_BY(mutex_);
  std::vector<Delivery> deliveries_ ABSL_GUARDED_BY(mutex_);
  // Since counting began: each copy between devices, and the length of its chain.
  std::vector<std::pair<Clock, int64_t>> crossings_ ABSL_GUARDED_BY(mutex_);
  int64_t ticks_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t counted_from_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  DeviceCounts counts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_FAKE_TIMELINE_H_
