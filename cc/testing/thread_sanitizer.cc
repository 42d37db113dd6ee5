// Tells ThreadSanitizer of the synchronization inside the prebuilt Abseil and OpenMP, which use
// futexes that it cannot see. Each function here stands in front of the library's own, for gRPC
// and LibTorch as well.

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <atomic>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace {

template <class Signature>
Signature* Next(const char* symbol) {
  return reinterpret_cast<Signature*>(dlsym(RTLD_NEXT, symbol));
}

// For a call that lets go of a mutex and takes it again.
class Waiting {
 public:
  explicit Waiting(void* mutex) : mutex_(mutex) { __tsan_release(mutex_); }
  ~Waiting() { __tsan_acquire(mutex_); }

 private:
  void* const mutex_;
};

}  // namespace

#define NEXT(signature, suffix) \
  static const auto next = Next<signature>("_ZN4absl12lts_20250127" suffix)

void absl::Mutex::Lock() {
  NEXT(void(Mutex*), "5Mutex4LockEv");
  next(this);
  __tsan_acquire(this);
}

bool absl::Mutex::TryLock() {
  NEXT(bool(Mutex*), "5Mutex7TryLockEv");
  const bool taken = next(this);
  if (taken) __tsan_acquire(this);
  return taken;
}

void absl::Mutex::Unlock() {
  NEXT(void(Mutex*), "5Mutex6UnlockEv");
  __tsan_release(this);
  next(this);
}

// Another thread may evaluate the condition, after its own release.
bool absl::Mutex::AwaitCommon(const Condition& cond, synchronization_internal::KernelTimeout t) {
  NEXT(bool(Mutex*, const Condition&, synchronization_internal::KernelTimeout),
       "5Mutex11AwaitCommonERKNS0_9ConditionENS0_24synchronization_internal13KernelTimeoutE");
  const auto evaluate = [&] {
    __tsan_acquire(this);
    const bool holds = cond.Eval();
    __tsan_release(this);
    return holds;
  };
  const Condition watched(&evaluate);
  const Waiting waiting(this);
  return next(this, watched, t);
}

bool absl::CondVar::WaitCommon(Mutex* mutex, synchronization_internal::KernelTimeout t) {
  NEXT(bool(CondVar*, Mutex*, synchronization_internal::KernelTimeout),
       "7CondVar10WaitCommonEPNS0_5MutexENS0_24synchronization_internal13KernelTimeoutE");
  const Waiting waiting(mutex);
  return next(this, mutex, t);
}

void absl::Notification::Notify() {
  NEXT(void(Notification*), "12Notification6NotifyEv");
  __tsan_release(&notified_yet_);
  next(this);
}

void absl::Notification::WaitForNotification() const {
  static const auto next = Next<void(const Notification*)>(
      "_ZNK4absl12lts_2025012712Notification19WaitForNotificationEv");
  next(this);
  __tsan_acquire(const_cast<std::atomic<bool>*>(&notified_yet_));
}

extern "C" void GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags) {
  struct Region {
    void (*body)(void*);
    void* data;
    char start, end;
  } region{body, data, 0, 0};
  static const auto next = Next<decltype(GOMP_parallel)>("GOMP_parallel");
  __tsan_release(&region.start);
  next(
      [](void* shared) {
        Region& each = *static_cast<Region*>(shared);
        __tsan_acquire(&each.start);
        each.body(each.data);
        __tsan_release(&each.end);
      },
      &region, threads, flags);
  __tsan_acquire(&region.end);
}

extern "C" const char* __tsan_default_options() { return "ignore_noninstrumented_modules=1"; }
