#ifndef GRADWIRE_CC_KERNELS_FLUSH_DENORMALS_H_
#define GRADWIRE_CC_KERNELS_FLUSH_DENORMALS_H_

#include <pmmintrin.h>

namespace gradwire {

// While it lives, this thread reads and writes denormal floats as zero. Real
// gradients and moments hold many, and each costs the processor a slow assist.
// The old mode comes back afterwards, since the threads are shared.
class ScopedFlushDenormals {
 public:
  ScopedFlushDenormals() : saved_(_mm_getcsr()) {
    _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  }
  ~ScopedFlushDenormals() { _mm_setcsr(saved_); }

  ScopedFlushDenormals(const ScopedFlushDenormals&) = delete;
  ScopedFlushDenormals& operator=(const ScopedFlushDenormals&) = delete;

 private:
  unsigned saved_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_FLUSH_DENORMALS_H_
