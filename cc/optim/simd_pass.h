#ifndef GRADWIRE_CC_OPTIM_SIMD_PASS_H_
#define GRADWIRE_CC_OPTIM_SIMD_PASS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/simd_kernel.h"
#include "cc/optim/update.h"

namespace gradwire {

// Where a parameter's state lies in host memory, as in SimdJob.
struct StateAddresses {
  absl::InlinedVector<void*, 3> arrays;
  float* master = nullptr;
  float* ema = nullptr;
};

// Updates many parameters in one pass over their memory, shared evenly among
// LibTorch's threads. The result does not depend on the number of threads or
// the width of the vectors. A pass like the last one allocates nothing.
// Not safe for concurrent use.
class SimdPass {
 public:
  // Whether every tensor of `update` is contiguous in host memory, and all are float32, float16 or
  // bfloat16.
  static bool Takes(const Update& update);

  // Forgets what was added, and makes room for updates that have `tensors`
  // gradients, weights and cleared tensors in all.
  void Reset(size_t tensors = 0);

  // Adds an update that Takes accepts. Its tensors, and those of `state`,
  // must stay as they are until Run returns.
  void Add(const Update& update, const StateAddresses& state);

  // Applies update number `count` to all that was added.
  void Run(const Optimizer& optimizer, int64_t count) const;

 private:
  std::vector<SimdJob> jobs_;
  // What the jobs' spans point into.
  std::vector<void*> pointers_;
  std::vector<c10::TensorImpl*> written_;
  size_t blocks_ = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_SIMD_PASS_H_
