#include "cc/worker/step_boundary.h"

#include <ATen/Context.h>
#include <ATen/ops/empty_like.h>

#include <mutex>

namespace gradwire {
namespace {

bool IsCopyFor(const at::Tensor& copy, const at::Tensor& tensor) {
  return copy.defined() && copy.sizes() == tensor.sizes() && copy.dtype() == tensor.dtype();
}

}  // namespace

void StepBoundary::WatchGenerator(at::Device device) {
  if (!device.is_cpu() && !device.is_cuda()) return;
  generators_.try_emplace(device.str(), at::globalContext().defaultGenerator(device));
}

void StepBoundary::Mark(TensorSpan buffers) {
  // Buffers that the program has replaced would otherwise pile up.
  if (copies_.size() > buffers.size()) copies_.clear();
  for (const at::Tensor& buffer : buffers) {
    at::Tensor& copy = copies_[buffer.unsafeGetTensorImpl()];
    if (!IsCopyFor(copy, buffer)) copy = at::empty_like(buffer);
    Overwrite(copy, buffer);
  }
  for (auto& [name, generator] : generators_) {
    const std::scoped_lock lock(generator.mutex());
    random_[name] = generator.get_state();
  }
}

at::Tensor StepBoundary::AsMarked(const at::Tensor& tensor) const {
  const auto found = copies_.find(tensor.unsafeGetTensorImpl());
  return found != copies_.end() && IsCopyFor(found->second, tensor) ? found->second : tensor;
}

void StepBoundary::SetGenerators(const TensorMap& states) {
  for (auto& [name, generator] : generators_) {
    const auto state = states.find(name);
    if (state == states.end()) continue;
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state->second);
  }
}

}  // namespace gradwire
