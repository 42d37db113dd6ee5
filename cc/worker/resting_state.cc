#include "cc/worker/resting_state.h"

#include <ATen/core/Tensor.h>

#include "absl/algorithm/container.h"

namespace gradwire {
namespace {

// A tensor over a Java buffer has no allocator, and its memory lasts only while an array has it.
bool IsOrphan(const at::Tensor& tensor) {
  return tensor.use_count() == 1 && tensor.has_storage() && tensor.storage().allocator() == nullptr;
}

}  // namespace

void RestingState::Remember(ModelSpan model, const StepBoundary& boundary) {
  for (ModelTensor& each : model_.emplace(model.begin(), model.end())) {
    if (!each.is_parameter() && boundary.MarkedCopy(each).defined()) each.replicas.clear();
  }
}

std::optional<std::vector<ModelTensor>> RestingState::Model(const StepBoundary& boundary) const {
  if (!model_) return std::nullopt;
  for (const ModelTensor& each : *model_) {
    if (absl::c_any_of(each.replicas, IsOrphan)) return std::nullopt;
  }
  std::vector<ModelTensor> model = *model_;
  for (ModelTensor& each : model) {
    if (each.replicas.empty()) each.replicas = {boundary.MarkedCopy(each)};
    if (!each.replicas[0].defined()) return std::nullopt;
  }
  return model;
}

}  // namespace gradwire
