#include "cc/optim/row_kernel.h"

#include <array>
#include <cmath>
#include <utility>
#include <variant>
#include <vector>

#include "cc/kernels/flush_denormals.h"
#include "cc/kernels/sum_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/optim/row_kernel.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cc/kernels/fused_update-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradwire::HWY_NAMESPACE {
namespace {

HWY_INLINE void PrefetchAhead(absl::Span<const RowJob> jobs, size_t i, size_t width,
                              size_t state_width) {
  if (i + kRowsAhead >= jobs.size()) return;
  PrefetchRow(jobs[i + kRowsAhead].weights, width);
  PrefetchRow(jobs[i + kRowsAhead].state, state_width);
}

// As UpdateVector takes them.
template <size_t kStateCount>
struct RowArrays {
  std::array<const void*, 1> gradients;
  std::array<void*, 1> weights;
  std::array<void*, 0> cleared;
  std::array<void*, kStateCount> state;
};

template <size_t kStateCount, class Formula>
HWY_NOINLINE HWY_FLATTEN void UpdateRows(const Formula formula, size_t width,
                                         absl::Span<const RowJob> jobs) {
  constexpr std::make_index_sequence<kStateCount> kState;
  const size_t lanes = hn::Lanes(Floats());
  for (size_t i = 0; i < jobs.size(); ++i) {
    PrefetchAhead(jobs, i, width, kStateCount * width);
    RowArrays<kStateCount> arrays{{jobs[i].gradient}, {jobs[i].weights}};
    for (size_t kind = 0; kind != kStateCount; ++kind)
      arrays.state[kind] = jobs[i].state + kind * width;
    size_t at = 0;
    for (; at + lanes <= width; at += lanes) UpdateVector(formula, arrays, WholeVector{at}, kState);
    if (at < width) UpdateVector(formula, arrays, PartVector{at, width - at}, kState);
  }
}

HWY_NOINLINE HWY_FLATTEN void UpdateRowwise(const StepSettings step, float epsilon, size_t width,
                                            absl::Span<const RowJob> jobs) {
  // The squares go to so many sums at every vector width.
  constexpr size_t kSums = 16;
  const size_t lanes = hn::Lanes(Floats());
  const auto for_each_vector = [=](const auto& body) HWY_ATTR {
    size_t at = 0;
    for (; at + lanes <= width; at += lanes) body(WholeVector{at});
    if (at < width) body(PartVector{at, width - at});
  };
  std::vector<float> room((width + kSums - 1) / kSums * kSums);
  float* const prepared = room.data();
  for (size_t i = 0; i < jobs.size(); ++i) {
    PrefetchAhead(jobs, i, width, 1);
    const RowJob job = jobs[i];
    for_each_vector([&](auto vector) HWY_ATTR {
      vector.Store(step.Prepare(vector.Load(job.gradient), vector.Load(job.weights)), prepared);
    });
    std::array<float, kSums> sums{};
    for (size_t lane = 0; lane < kSums; lane += lanes) {
      Lanes sum(0.0);
      for (size_t at = lane; at < room.size(); at += kSums) {
        const Lanes each = WholeVector{at}.Load(prepared);
        sum += each * each;
      }
      WholeVector{lane}.Store(sum, sums.data());
    }
    for (size_t half = kSums / 2; half > 0; half /= 2) {
      for (size_t lane = 0; lane < half; ++lane) sums[lane] += sums[lane + half];
    }
    *job.state += sums[0] / static_cast<float>(width);
    const float factor = static_cast<float>(step.rate) / std::sqrt(*job.state + epsilon);
    for_each_vector([&](auto vector) HWY_ATTR {
      vector.Store(vector.Load(job.weights) - factor * vector.Load(prepared), job.weights);
    });
  }
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// A formula is written for no instruction set, and neither is what hands it on.
namespace gradwire::HWY_NAMESPACE {
namespace {

void RunRows(const Optimizer& optimizer, const StepSettings& step, size_t width,
             absl::Span<const RowJob> jobs) {
  if (optimizer.rowwise) {
    const auto epsilon = static_cast<float>(std::get<Adagrad>(optimizer.algorithm).epsilon);
    UpdateRowwise(step, epsilon, width, jobs);
    return;
  }
  optimizer.Formula([&](auto names, const auto& update) {
    const auto formula = [update, step](auto&... values)
                             GRADWIRE_FORMULA { update(step, values...); };
    UpdateRows<std::tuple_size_v<decltype(names)>>(formula, width, jobs);
  });
}

}  // namespace
}  // namespace gradwire::HWY_NAMESPACE

#if HWY_ONCE
namespace gradwire {

HWY_EXPORT(RunRows);

void RunRowJobs(const Optimizer& optimizer, int64_t count, double rate, size_t width,
                absl::Span<const RowJob> jobs) {
  const ScopedFlushDenormals flush;
  StepSettings step = optimizer.AtCount(count);
  step.rate = rate;
  HWY_DYNAMIC_DISPATCH(RunRows)(optimizer, step, width, jobs);
}

}  // namespace gradwire
#endif
