#include "cc/algorithm/part_update.h"

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <omp.h>

#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/inlined_vector.h"
#include "cc/codec/segment.h"
#include "cc/optim/aten_pass.h"
#include "cc/optim/simd_kernel.h"
#include "cc/optim/small_moments.h"
#include "cc/optim/tensor_pass.h"
#include "cc/tensor/host_memory.h"

namespace gradwire {
namespace {

at::Tensor AsTensor(Reals values) {
  return at::from_blob(values.doubles(), {static_cast<int64_t>(values.size())}, at::kDouble);
}

Reals EmaOf(const Optimizer& optimizer, PartState& state) {
  return optimizer.ema_decay ? state.Array(kEmaState, state.Array(kWeightsState)) : Reals();
}

}  // namespace

void PartUpdate::Run(absl::Span<const Reals> gradients, uint64_t first, Reals weights,
                     PartState& state) const {
  const Reals ema = EmaOf(optimizer, state);
  if (weights.wide()) {
    std::vector<at::Tensor> arrays;
    for (const absl::string_view name : optimizer.State())
      arrays.push_back(AsTensor(state.Array(std::string(name))));
    AtenPass pass(optimizer);
    pass.Add({rate, {AsTensor(gradients[0])}, {AsTensor(weights)}, {}}, arrays, {});
    pass.Run(optimizer, count, {});
    MoveEma(weights, state);
    return;
  }
  absl::InlinedVector<void*, 8> terms;
  for (const Reals& each : gradients) terms.push_back(each.floats());
  absl::InlinedVector<void*, 3> arrays;
  for (const absl::string_view name : optimizer.State()) {
    const std::optional<MomentFormat> format = SmallFormat(optimizer, name);
    arrays.push_back(format ? state.Moment(std::string(name), *format)
                            : state.Array(std::string(name)).floats());
  }
  void* const own = weights.floats();
  const SimdJob job{{weights.size(), terms, {&own, 1}, arrays, {}},
                    rate,
                    0,
                    std::nullopt,
                    nullptr,
                    ema.floats(),
                    first};
  RunSimdJobs(optimizer, count, {job}, 0, weights.size());
}

at::Tensor PartUpdate::RunWhole(const at::Tensor& gradient, absl::Span<PartState> parts) const {
  // ATen would give each of a server's threads a pool of its own.
  const absl::Cleanup restore = [threads = at::get_num_threads()] { omp_set_num_threads(threads); };
  omp_set_num_threads(1);
  const auto gather = [&](absl::string_view name) {
    at::Tensor whole = HostEmpty(gradient.sizes(), gradient.scalar_type());
    for (size_t i = 0; i < parts.size(); ++i)
      CopyReals(parts[i].Array(std::string(name)), SegmentOf(Reals(whole), i));
    return whole;
  };
  const std::vector<absl::string_view> names = optimizer.State();
  std::vector<at::Tensor> state;
  state.reserve(names.size());
  for (const absl::string_view name : names) state.push_back(gather(name));
  at::Tensor weights = gather(kWeightsState);
  TensorPass pass;
  pass.Add({rate, {&gradient, 1}, {&weights, 1}, {}}, state, {});
  pass.Run(optimizer, count, {});
  for (size_t kind = 0; kind < names.size(); ++kind) {
    for (size_t i = 0; i < parts.size(); ++i)
      CopyReals(SegmentOf(Reals(state[kind]), i), parts[i].Array(std::string(names[kind])));
  }
  return weights;
}

void PartUpdate::MoveEma(Reals updated, PartState& state) const {
  const Reals ema = EmaOf(optimizer, state);
  if (ema.empty()) return;
  thread_local RealScratch room;
  const Reals difference = room.Like(ema);
  AddReals(updated, -1, ema, difference);
  AddReals(ema, optimizer.EmaRate(count), difference, ema);
}

}  // namespace gradwire
