#ifndef GRADWIRE_CC_OPTIM_SIMD_KERNEL_H_
#define GRADWIRE_CC_OPTIM_SIMD_KERNEL_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "cc/kernels/halves.h"
#include "cc/kernels/update_arrays.h"
#include "cc/optim/optimizer.h"

namespace gradwire {

// One parameter's part in an update. Its state is float32, or small moments if the optimizer's are.
struct SimdJob {
  UpdateArrays arrays;
  double rate = 0;
  // Where its first element lies on a line that all the jobs share.
  size_t start = 0;
  // As in UpdateForms.
  std::optional<HalfType> half;
  float* master = nullptr;
  float* ema = nullptr;
  // The place of its first element in the whole parameter.
  uint64_t first_element = 0;
};

// Applies update number `count` to the elements that lie in [begin, end) on the
// line. `jobs` are in order of `start`. Runs on the calling thread, with the
// widest vectors that the processor has. It must cut no group of small moments.
void RunSimdJobs(const Optimizer& optimizer, int64_t count, absl::Span<const SimdJob> jobs,
                 size_t begin, size_t end);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_SIMD_KERNEL_H_
