#include "cc/optim/aten_pass.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "cc/tensor/assign.h"

namespace gradwire {
namespace {

// A formula's temporaries are as large as its batch, so batches are bounded.
constexpr int64_t kBatchElements = int64_t{1} << 24;

// No formula has more temporaries alive at once.
constexpr int64_t kMostTemporaries = 4;

template <class Formula, size_t... kState>
void Apply(const Formula& update, const StepSettings& step, const TensorBatch& gradients,
           TensorBatch& weights, [[maybe_unused]] std::vector<TensorBatch>& state,
           std::index_sequence<kState...> /*state*/) {
  update(step, gradients, weights, state[kState]...);
}

}  // namespace

bool AtenPass::Takes(const Update& update) {
  if (update.weights.size() != 1 || update.gradients.size() != 1 || !update.cleared.empty()) {
    return false;
  }
  const at::Tensor& weight = update.weights[0];
  const at::Tensor& gradient = update.gradients[0];
  return gradient.layout() == at::kStrided && gradient.device() == weight.device() &&
         gradient.scalar_type() == ComputeType(weight.scalar_type());
}

void AtenPass::Add(const Update& update, TensorSpan state, const at::Tensor& master) {
  const at::Tensor& weight = update.weights[0];
  std::vector<Batch>& batches =
      groups_[{weight.device().type(), weight.device().index(), weight.scalar_type(), update.rate}];
  if (batches.empty() || batches.back().elements + weight.numel() > kBatchElements) {
    batches.emplace_back().state.resize(state.size());
  }
  Batch& batch = batches.back();
  batch.elements += weight.numel();
  batch.gradients.tensors.push_back(update.gradients[0]);
  batch.weights.tensors.push_back(weight);
  if (master.defined()) batch.masters.tensors.push_back(master);
  for (size_t i = 0; i < state.size(); ++i) batch.state[i].tensors.push_back(state[i]);
}

void AtenPass::CheckRoom() const {
  std::map<std::pair<at::DeviceType, at::DeviceIndex>, int64_t> bytes;
  for (const auto& [key, batches] : groups_) {
    int64_t& most = bytes[{std::get<0>(key), std::get<1>(key)}];
    for (const Batch& batch : batches)
      most = std::max(most, batch.elements * batch.gradients.tensors[0].element_size());
  }
  for (const auto& [device, most] : bytes) {
    at::empty({kMostTemporaries * most},
              at::TensorOptions(at::kByte).device(at::Device(device.first, device.second)));
  }
}

void AtenPass::Run(const Optimizer& optimizer, int64_t count) {
  for (auto& [key, batches] : groups_) {
    const StepSettings step = optimizer.AtRate(std::get<double>(key));
    for (Batch& batch : batches) {
      const bool has_masters = !batch.masters.tensors.empty();
      for (size_t i = 0; i < batch.masters.tensors.size(); ++i)
        FollowWeight(batch.weights.tensors[i], batch.masters.tensors[i]);
      optimizer.Formula(count, [&](auto names, const auto& update) {
        Apply(update, step, batch.gradients, has_masters ? batch.masters : batch.weights,
              batch.state, std::make_index_sequence<std::tuple_size_v<decltype(names)>>());
      });
      if (has_masters) at::_foreach_copy_(batch.weights.tensors, batch.masters.tensors);
    }
  }
}

}  // namespace gradwire
