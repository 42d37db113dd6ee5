#ifndef GRADWIRE_CC_OPTIM_ROW_KERNEL_H_
#define GRADWIRE_CC_OPTIM_ROW_KERNEL_H_

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "cc/optim/optimizer.h"

namespace gradwire {

// One row's part in an update. Its state has the optimizer's arrays one after another.
struct RowJob {
  const float* gradient;
  float* weights;
  float* state;
};

// Applies update number `count` to rows that lie anywhere in memory, on the calling thread. The
// optimizer must take rows. The bits are the same at every vector width.
void RunRowJobs(const Optimizer& optimizer, int64_t count, double rate, size_t width,
                absl::Span<const RowJob> jobs);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_ROW_KERNEL_H_
