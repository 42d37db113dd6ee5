#ifndef GRADWIRE_CC_OPTIM_SIMD_KERNEL_H_
#define GRADWIRE_CC_OPTIM_SIMD_KERNEL_H_

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/simd_job.h"

namespace gradwire {

// Applies update number `count` to the elements that lie in [begin, end) on the
// line. `jobs` are in order of `start`. Runs on the calling thread, with the
// widest vectors that the processor has.
void RunSimdJobs(const Optimizer& optimizer, int64_t count, absl::Span<const SimdJob> jobs,
                 size_t begin, size_t end);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_SIMD_KERNEL_H_
