#include "cc/engine/tensor_cache.h"

#include <c10/core/Allocator.h>
#include <c10/core/CPUAllocator.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <new>
#include <set>

#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "cc/engine/block_cache.h"

namespace gradwire {
namespace {

// malloc keeps smaller blocks well enough.
constexpr size_t kSmallest = 32 << 10;

// Memory that no batch has needed for two of these goes back to the system.
constexpr std::chrono::seconds kAge(5);

// Under a limit on addresses, the rest of the program needs them more.
size_t Room() {
  rlimit addresses{};
  getrlimit(RLIMIT_AS, &addresses);
  return addresses.rlim_cur == RLIM_INFINITY ? 2 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)
                                             : 0;
}

// LibTorch holds on to it for good, so being off means passing every request on. oneDNN frees by
// the address alone, so all blocks have one deleter.
class Allocator : public c10::Allocator {
 public:
  static Allocator& Get() {
    static absl::NoDestructor<Allocator> allocator;
    return *allocator;
  }

  Allocator() : blocks_(Room()) {
    // A child process must not inherit the lock from another thread, nor its waiters.
    pthread_atfork([]() ABSL_NO_THREAD_SAFETY_ANALYSIS { Get().mutex_.Lock(); },
                   []() ABSL_NO_THREAD_SAFETY_ANALYSIS { Get().mutex_.Unlock(); },
                   [] { new (&Get().mutex_) absl::Mutex; });
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes >= kSmallest ? Take(bytes) : nullptr;
    if (data != nullptr) {
      c10::profiledCPUMemoryReporter().New(data, bytes);
    } else {
      data = usual_.raw_allocate(bytes);
    }
    return {data, data, Free, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return Free; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  void AddLimit(size_t limit) {
    const absl::MutexLock lock(&mutex_);
    if (c10::GetCPUAllocator() == &usual_) c10::SetCPUAllocator(this);
    limits_.insert(limit);
    blocks_.SetLimit(*limits_.rbegin());
  }

  void RemoveLimit(size_t limit) {
    const absl::MutexLock lock(&mutex_);
    limits_.erase(limits_.find(limit));
    blocks_.SetLimit(limits_.empty() ? 0 : *limits_.rbegin());
    if (limits_.empty()) blocks_.Release();
  }

  void Release() {
    const absl::MutexLock lock(&mutex_);
    blocks_.Release();
  }

  TensorCache::Statistics statistics() {
    const absl::MutexLock lock(&mutex_);
    return {blocks_.used_bytes(), blocks_.idle_bytes(), blocks_.fresh_bytes()};
  }

 private:
  void* Take(size_t bytes) {
    const absl::MutexLock lock(&mutex_);
    if (limits_.empty()) return nullptr;
    if (const auto now = std::chrono::steady_clock::now(); now > aged_ + kAge) {
      blocks_.Age();
      aged_ = now;
    }
    return blocks_.Allocate(bytes);
  }

  static void Free(void* data) {
    Allocator& self = Get();
    if (!ABSL_TS_UNCHECKED_READ(self.blocks_).Holds(data)) {
      self.usual_.raw_deallocate(data);
      return;
    }
    c10::profiledCPUMemoryReporter().Delete(data);
    const absl::MutexLock lock(&self.mutex_);
    self.blocks_.Free(data);
  }

  c10::Allocator& usual_ = *c10::GetDefaultCPUAllocator();
  absl::Mutex mutex_;
  BlockCache blocks_ ABSL_GUARDED_BY(mutex_);
  std::chrono::steady_clock::time_point aged_ ABSL_GUARDED_BY(mutex_);
  std::multiset<size_t> limits_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

TensorCache::TensorCache(size_t limit) : limit_(limit) {
  if (limit_ > 0) Allocator::Get().AddLimit(limit_);
}

TensorCache::~TensorCache() {
  if (limit_ > 0) Allocator::Get().RemoveLimit(limit_);
}

TensorCache::Statistics TensorCache::GetStatistics() { return Allocator::Get().statistics(); }

void TensorCache::Release() { Allocator::Get().Release(); }

}  // namespace gradwire
