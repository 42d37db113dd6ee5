
#include "cc/optim/aten_pass.h"

#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "cc/device/bucket.h"
#include "cc/optim/tensor_batch.h"

namespace gradwire {
namespace {

// No formula has more than four temporaries alive at once, and two more hold what was copied.
constexpr int64_t kMostTemporaries = 6;

template <class Formula, size_t... kState>
void Apply(const Formula& update, const StepSettings& step, const Operands& operands,
           const at::Tensor& skip, std::index_sequence<kState...> /*state*/) {
  TensorBatch weights{operands.weights, skip};
  // NOLINTNEXTLINE(misc-const-correctness): true only where there is no state.
  [[maybe_unused]] std::vector<TensorBatch> state = {TensorBatch{operands.state[kState], skip}...};
  update(step, TensorBatch{operands.gradients}, weights, state[kState]...);
}

void RunFormula(const Optimizer& optimizer, const StepSettings& step, const Gate& gate,
                const Operands& operands) {
  if (gate.factor.defined())
    at::_foreach_mul_(operands.gradients, gate.factor.to(operands.gradients[0].scalar_type()));
  optimizer.Formula([&](auto names, const auto& update) {
    Apply(update, step, operands, gate.skip,
          std::make_index_sequence<std::tuple_size_v<decltype(names)>>());
  });
}

Bucket CopyOf(TensorSpan values, TensorSpan like, at::ScalarType type) {
  Bucket bucket(like, type, like[0].device());
  CopyAll(bucket.views, values);
  return bucket;
}

// Copies the weights or, if they have masters, does FollowWeight for all at once.
Bucket WideWeights(TensorSpan weights, TensorSpan masters, TensorSpan like) {
  if (masters.empty()) return CopyOf(weights, like, weights[0].scalar_type());
  const at::Tensor narrow = CopyOf(weights, like, weights[0].scalar_type()).flat;
  const at::Tensor wide = CopyOf(masters, like, at::kFloat).flat;
  return {like, at::where(wide.to(narrow.scalar_type()).eq(narrow), wide, narrow.to(at::kFloat))};
}

}  // namespace

bool AtenPass::Takes(const Update& update) {
  if (update.weights.size() != 1 || update.gradients.size() != 1 || !update.cleared.empty()) {
    return false;
  }
  const at::Tensor& weight = update.weights[0];
  const at::Tensor& gradient = update.gradients[0];
  return gradient.layout() == at::kStrided && gradient.device() == weight.device() &&
         (gradient.dtype() == weight.dtype() ||
          gradient.scalar_type() == ComputeType(weight.scalar_type()));
}

void AtenPass::Add(const Update& update, TensorSpan state, const at::Tensor& master) {
  const at::Tensor& weight = update.weights[0];
  const at::Tensor& gradient = update.gradients[0];
  const at::Tensor& like = state.empty() ? weight : state[0];
  // Only an update on a device has its gradient overwritten.
  const Kind kind{weight.device().type(),
                  weight.device().index(),
                  weight.scalar_type(),
                  update.rate,
                  gradient.scalar_type() != ComputeType(weight.scalar_type()) ||
                      (!weight.is_cpu() && (!update.disposable || !AreLaidAlike(like, gradient))),
                  master.defined() || (!weight.is_cpu() && !AreLaidAlike(like, weight))};
  std::vector<Batch>& batches = groups_[kind];
  const bool is_bounded = HasTemporaries(kind);
  const auto add = [&](TensorSpan pieces) {
    if (batches.empty() ||
        (is_bounded && batches.back().elements + pieces[0].numel() > kBucketElements))
      batches.emplace_back().state.resize(state.size());
    Batch& batch = batches.back();
    batch.elements += pieces[0].numel();
    for (size_t i = 0; i < state.size(); ++i) batch.state[i].push_back(pieces[i]);
    batch.weights.push_back(pieces[state.size()]);
    batch.gradients.push_back(pieces[state.size() + 1]);
    if (master.defined()) batch.masters.push_back(pieces.back());
  };
  absl::InlinedVector<at::Tensor, 6> all(state.begin(), state.end());
  all.insert(all.end(), {weight, gradient});
  if (master.defined()) all.push_back(master);
  if (is_bounded) {
    ForEachPiece(all, add);
  } else if (weight.numel() > 0) {
    add(all);
  }
}

void AtenPass::CheckRoom() const {
  std::map<std::pair<at::DeviceType, at::DeviceIndex>, int64_t> bytes;
  for (const auto& [kind, batches] : groups_) {
    if (!HasTemporaries(kind)) continue;
    int64_t& most = bytes[{kind.device_type, kind.index}];
    const auto width = static_cast<int64_t>(c10::elementSize(ComputeType(kind.type)));
    for (const Batch& batch : batches) most = std::max(most, batch.elements * width);
  }
  for (const auto& [device, most] : bytes) {
    at::empty({kMostTemporaries * most},
              at::TensorOptions(at::kByte).device(at::Device(device.first, device.second)));
  }
}

void AtenPass::Run(const Optimizer& optimizer, int64_t count, const Gate& gate) const {
  StepSettings step = optimizer.AtCount(count);
  for (const auto& [kind, batches] : groups_) {
    step.rate = kind.rate;
    const Gate own = gate.On(kind.device());
    const at::ScalarType type = ComputeType(kind.type);
    for (const Batch& batch : batches) {
      // Autograd must learn of the writes, which the operators on lists do not all tell it.
      for (const at::Tensor& weight : batch.weights) weight.unsafeGetTensorImpl()->bump_version();
      const TensorSpan like = batch.state.empty() ? batch.weights : batch.state[0];
      Operands operands{batch.gradients, batch.weights, batch.state};
      if (kind.copies_weights)
        operands.weights = WideWeights(batch.weights, batch.masters, like).views;
      if (kind.copies_gradients) operands.gradients = CopyOf(batch.gradients, like, type).views;
      (Fuses(kind) ? RunFusedOperator : RunFormula)(optimizer, step, own, operands);
      if (kind.copies_weights) CopyAll(batch.weights, operands.weights);
      if (!batch.masters.empty()) CopyAll(batch.masters, operands.weights);
    }
  }
}

}  // namespace gradwire
