#include "cc/optim/simd_kernel.h"

#include <algorithm>
#include <tuple>
#include <variant>

#include "cc/kernels/flush_denormals.h"
#include "cc/kernels/moments.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/optim/simd_kernel.cc"
#include <hwy/foreach_target.h>  // Must come before every -inl.h.

#include "cc/kernels/converting_update-inl.h"
#include "cc/kernels/fused_update-inl.h"

// Not between HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE: only the updates
// hold vector instructions.
namespace gradwire::HWY_NAMESPACE {
namespace {

UpdateForms FormsOf(const Optimizer& optimizer, int64_t count, const SimdJob& job) {
  UpdateForms forms{job.half, job.master, job.ema, static_cast<float>(optimizer.EmaRate(count))};
  if (optimizer.moment_bits == 32 || !optimizer.IsAdam()) return forms;
  forms.moment_bits = optimizer.moment_bits;
  for (const size_t i : {0, 1})
    forms.dithers[i] = MomentFormat{forms.moment_bits, i == 0}.Dither(count, job.first_element);
  return forms;
}

template <class Algorithm, size_t kStateCount, class Formula>
void RunJob(const Formula& formula, const UpdateArrays& arrays, const UpdateForms& forms,
            size_t begin, size_t end) {
  if (forms.IsPlain()) return FusedUpdate<kStateCount>(formula, arrays, begin, end);
  if constexpr (kIsAdam<Algorithm>) {
    if (forms.moment_bits != 32) return UpdateSmallMoments(formula, arrays, forms, begin, end);
  }
  UpdateVectors<kStateCount>(formula, arrays, forms, 0, begin, end);
}

void RunJobs(const Optimizer& optimizer, int64_t count, absl::Span<const SimdJob> jobs,
             size_t begin, size_t end) {
  const auto* first = std::partition_point(jobs.begin(), jobs.end(), [&](const SimdJob& job) {
    return job.start + job.arrays.size <= begin;
  });
  StepSettings step = optimizer.AtCount(count);
  const auto run = [&](auto algorithm) {
    algorithm.Formula([&](auto names, const auto& update) {
      for (const auto* job = first; job != jobs.end() && job->start < end; ++job) {
        step.rate = job->rate;
        const auto formula = [update, step](auto&... values)
                                 GRADWIRE_FORMULA { update(step, values...); };
        RunJob<decltype(algorithm), std::tuple_size_v<decltype(names)>>(
            formula, job->arrays, FormsOf(optimizer, count, *job),
            std::max(begin, job->start) - job->start, std::min(end - job->start, job->arrays.size));
      }
    });
  };
  std::visit(run, optimizer.algorithm);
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
