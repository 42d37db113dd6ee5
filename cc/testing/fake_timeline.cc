
#include "cc/testing/fake_timeline.h"

#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <cstring>
#include <iterator>

#include "absl/algorithm/container.h"
#include "absl/base/no_destructor.h"

namespace gradwire::testing {
namespace {

using Clock = Timeline::Clock;

Clock::key_type KeyOf(c10::Stream stream) { return {stream.device_index(), stream.id()}; }

void Merge(const Clock& from, Clock& into) {
  for (const auto& [stream, tick] : from) into[stream] = std::max(into[stream], tick);
}

bool IsBefore(const Clock& earlier, const Clock& later) {
  return absl::c_all_of(earlier, [&](const auto& each) {
    const auto found = later.find(each.first);
    return found != later.end() && found->second >= each.second;
  });
}

}  // namespace

Timeline& Timeline::Get() {
  static absl::NoDestructor<Timeline> timeline;
  return *timeline;
}

c10::DataPtr Timeline::Allocate(size_t bytes, c10::Stream stream) {
  if (bytes == 0) return {nullptr, stream.device()};
  TORCH_CHECK_WITH(OutOfMemoryError, --allocations_left_ != 0, "a device is out of memory");
  auto* const memory = static_cast<char*>(std::memset(c10::alloc_cpu(bytes), 0xFF, bytes));
  const absl::MutexLock lock(&mutex_);
  allocations_.emplace(memory, Allocation{bytes, stream});
  counts_.peak_bytes = std::max(counts_.peak_bytes, bytes_ += static_cast<int64_t>(bytes));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(memory) | kDeviceBit), memory, Free,
          stream.device()};
}

// LibTorch hands the memory on at once, to later work of the stream that allocated it.
void Timeline::Free(void* memory) {
  Timeline& self = Get();
  const absl::MutexLock lock(&self.mutex_);
  const Allocation freed = self.allocations_.extract(static_cast<char*>(memory)).mapped();
  if (!IsBefore(freed.used, self.ClockOf(freed.stream))) ++self.counts_.races;
  self.bytes_ -= static_cast<int64_t>(freed.bytes);
  c10::free_cpu(memory);
}

void Timeline::Give(c10::Stream stream, Work work, int64_t amount,
                    absl::Span<const void* const> reads, absl::Span<const void* const> writes) {
  const absl::MutexLock lock(&mutex_);
  Clock& clock = ClockOf(stream);
  const Clock now = {{KeyOf(stream), ++ticks_}};
  Merge(now, clock);
  for (const bool writing : {false, true}) {
    for (const void* address : writing ? writes : reads) {
      if (address == nullptr) continue;
      const auto* const place = static_cast<const char*>(OnHost(address));
      const auto after = allocations_.upper_bound(place);
      TORCH_CHECK(place != address && after != allocations_.begin(), "an address is on no device");
      auto& [start, allocation] = *std::prev(after);
      TORCH_CHECK(place <= start + allocation.bytes, "an address is in no allocation");
      TORCH_CHECK(work != Work::kLaunch || allocation.stream.device() == stream.device(),
                  "work on ", stream.device(), " uses the memory of ", allocation.stream.device());
      if (!IsBefore(writing ? allocation.used : allocation.written, clock)) ++counts_.races;
      Merge(now, allocation.used);
      if (writing) allocation.written = now;
    }
  }
  Count(work, amount, now, clock);
}

void Timeline::Count(Work work, int64_t amount, const Clock& now, const Clock& clock) {
  if (work == Work::kLaunch) counts_.launches += amount;
  if (work == Work::kCopyFromHost) ++counts_.copies_from_host;
  if (work == Work::kCopyToHost) {
    ++counts_.copies_to_host;
    counts_.bytes_to_host += amount;
  }
  if (work == Work::kCopyBetween) {
    ++counts_.copies_between;
    int64_t chain = 1;
    for (const auto& [copied, length] : crossings_) {
      if (IsBefore(copied, clock)) chain = std::max(chain, length + 1);
    }
    // So that a long test which never counts does not slow down.
    if (crossings_.size() < 256) crossings_.emplace_back(now, chain);
    counts_.rounds_between = std::max(counts_.rounds_between, chain);
  }
}

void Timeline::DeliverLater(c10::Stream stream, const at::Tensor& pinned, at::Tensor values) {
  if (pinned.is_non_overlapping_and_dense() && pinned.numel() > 0)
    std::memset(pinned.mutable_data_ptr(), 0xFF, pinned.nbytes());
  const absl::MutexLock lock(&mutex_);
  deliveries_.push_back(
      {{{KeyOf(stream), ClockOf(stream)[KeyOf(stream)]}}, pinned, std::move(values)});
}

Clock Timeline::Record(c10::Stream stream) {
  const absl::MutexLock lock(&mutex_);
  return ClockOf(stream);
}

void Timeline::HoldBack(c10::Stream stream, const Clock& until) {
  const absl::MutexLock lock(&mutex_);
  Merge(until, ClockOf(stream));
}

void Timeline::Wait(const Clock& until) {
  const absl::MutexLock lock(&mutex_);
  bool is_news = false;
  for (const auto& [stream, tick] : until) is_news |= tick > std::max(counted_from_, host_[stream]);
  if (is_news) ++counts_.waits;
  Merge(until, host_);
  std::vector<Delivery> waiting;
  for (Delivery& each : deliveries_) {
    if (IsBefore(each.after, host_)) {
      each.pinned.copy_(each.values);
    } else {
      waiting.push_back(std::move(each));
    }
  }
  deliveries_.swap(waiting);
}

void Timeline::Note(int64_t DeviceCounts::* count) {
  const absl::MutexLock lock(&mutex_);
  ++(counts_.*count);
}

DeviceCounts Timeline::TakeCounts() {
  const absl::MutexLock lock(&mutex_);
  counted_from_ = ticks_;
  bytes_ = 0;
  crossings_.clear();
  return std::exchange(counts_, {});
}

// New work comes after all that the host knows to be done.
Clock& Timeline::ClockOf(c10::Stream stream) {
  Clock& clock = streams_[KeyOf(stream)];
  Merge(host_, clock);
  return clock;
}

}  // namespace gradwire::testing
