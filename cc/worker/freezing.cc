#include "cc/worker/freezing.h"

#include <cstddef>

namespace gradwire {

void Freezing::Observe(ModelSpan model) {
  for (size_t i = 0; i < model.size(); ++i) {
    const bool trains = model[i].trains();
    if (i == trains_.size()) trains_.push_back(trains);
    if (trains_[i] != trains) trains_[i] = changed_[model[i].name] = trains;
  }
}

void Freezing::Save(proto::RunState& state) const {
  state.mutable_trainable()->insert(changed_.begin(), changed_.end());
}

void Freezing::Restore(const proto::RunState& state, ModelSpan model) {
  trains_.clear();
  changed_.clear();
  for (const ModelTensor& each : model) {
    const auto found = state.trainable().find(each.name);
    if (found == state.trainable().end() || !each.id) continue;
    changed_[each.name] = found->second;
    for (const at::Tensor& replica : each.replicas) replica.requires_grad_(found->second);
  }
  Observe(model);
}

}  // namespace gradwire
