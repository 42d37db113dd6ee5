#ifndef GRADWIRE_CC_OPTIM_SIMD_JOB_H_
#define GRADWIRE_CC_OPTIM_SIMD_JOB_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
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
  // The type of all but the state, unless that is float32, and the weights' float32 copy.
  std::optional<HalfType> half;
  float* master = nullptr;
  // Null if no average is kept.
  float* ema = nullptr;
  // The place of its first element in the whole parameter.
  uint64_t first_element = 0;
};

// Whether a formula can work on the job's own arrays, and that is all of the update.
inline bool IsDirect(const Optimizer& optimizer, const SimdJob& job) {
  return !job.half && job.ema == nullptr && optimizer.moment_bits == 32;
}

// Updates elements [begin, end) of any other job, a tile at a time: it widens what is narrow, has
// `formula` update float32 arrays, and puts the results away. A tile stays in the nearest cache
// meanwhile, so memory is still passed over once. With small moments, `begin` must start a group.
void UpdateInTiles(const Optimizer& optimizer, int64_t count, const SimdJob& job, size_t begin,
                   size_t end, absl::FunctionRef<void(const UpdateArrays& tile)> formula);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_SIMD_JOB_H_
