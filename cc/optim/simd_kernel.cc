#include "cc/optim/simd_kernel.h"

#include <algorithm>
#include <tuple>

#include "cc/kernels/flush_denormals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/optim/simd_kernel.cc"
#include <hwy/foreach_target.h>  // Must come before every -inl.h.

#include "cc/kernels/fused_update-inl.h"

// Not between HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE: only FusedUpdate
// holds vector instructions.
namespace gradwire::HWY_NAMESPACE {
namespace {

void RunJobs(const Optimizer& optimizer, int64_t count, absl::Span<const SimdJob> jobs,
             size_t begin, size_t end) {
  const auto* first = std::partition_point(jobs.begin(), jobs.end(), [&](const SimdJob& job) {
    return job.start + job.arrays.size <= begin;
  });
  StepSettings step = optimizer.AtCount(count);
  optimizer.Formula([&](auto names, const auto& update) {
    for (const auto* job = first; job != jobs.end() && job->start < end; ++job) {
      step.rate = job->rate;
      const auto apply = [&](const UpdateArrays& arrays, size_t from, size_t to) {
        FusedUpdate<std::tuple_size_v<decltype(names)>>(
            [update, step](auto&... values) GRADWIRE_FORMULA { update(step, values...); }, arrays,
            from, to);
      };
      const size_t from = std::max(begin, job->start) - job->start;
      const size_t to = std::min(end - job->start, job->arrays.size);
      if (IsDirect(optimizer, *job)) {
        apply(job->arrays, from, to);
      } else {
        UpdateInTiles(optimizer, count, *job, from, to,
                      [&](const UpdateArrays& tile) { apply(tile, 0, tile.size); });
      }
    }
  });
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(RunJobs);

void RunSimdJobs(const Optimizer& optimizer, int64_t count, absl::Span<const SimdJob> jobs,
                 size_t begin, size_t end) {
  const ScopedFlushDenormals flush;
  HWY_DYNAMIC_DISPATCH(RunJobs)(optimizer, count, jobs, begin, end);
}

}  // namespace gradwire
#endif
