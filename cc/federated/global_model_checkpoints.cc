#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/federated/global_model.h"
#include "cc/federated/server_optimizer.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {
namespace {

constexpr const char* kCoveragePart = "coverage";

// How the tensors narrow, and their order, do not matter to what is stored.
std::map<std::string, int> RolesIn(const proto::ModelSpec& spec) {
  std::map<std::string, int> roles;
  for (const proto::ModelSpec::Tensor& each : spec.tensors()) roles[each.name()] = each.role();
  return roles;
}

ReplyBounds::Sizes UsualChanges(const proto::FederationState& state, const ModelLayout& layout) {
  std::map<std::string, double> by_name;
  for (int i = 0; i < std::min(state.usual_changes_size(), state.model().tensors_size()); ++i)
    by_name[state.model().tensors(i).name()] = state.usual_changes(i);
  ReplyBounds::Sizes usual;
  for (const ModelLayout::Tensor& each : layout.tensors) usual.push_back(by_name[each.name]);
  return usual;
}

}  // namespace

Checkpoint GlobalModel::Save(proto::FederationState& state) const {
  *state.mutable_model() = layout_.spec;
  state.set_optimizer(schedule_.settings().optimizer());
  state.mutable_usual_changes()->Assign(bounds_.usual().begin(), bounds_.usual().end());
  Checkpoint checkpoint{{}, {{kModelPart, {}}, {kOptimizerPart, {}}, {kCoveragePart, {}}}};
  for (size_t number = 0; number < held_.size(); ++number) {
    const Held& held = held_[number];
    const std::string& name = layout_.tensors[number].name;
    if (held.weights.defined()) checkpoint.parts[kModelPart][name] = held.weights;
    if (held.covered.defined()) checkpoint.parts[kCoveragePart][name] = held.covered;
    for (size_t i = 0; i < held.moments.size(); ++i)
      checkpoint.parts[kOptimizerPart][absl::StrCat(name, "/", MomentNames(state.optimizer())[i])] =
          held.moments[i];
  }
  return checkpoint;
}

absl::Status GlobalModel::Restore(const Checkpoint& checkpoint,
                                  const proto::FederationState& state) {
  if (checkpoint.parts.count(kCoveragePart) == 0)
    return Invalid("it is not one of federated rounds");
  if (RolesIn(state.model()) != RolesIn(layout_.spec))
    return Invalid("it is of a model with another spec");
  if (state.optimizer() != schedule_.settings().optimizer())
    return Invalid("its optimizer is ", proto::Federation::Optimizer_Name(state.optimizer()));
  auto stored = checkpoint.parts;
  proto::FederationState unused;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies;
  for (const auto& [part, tensors] : Save(unused).parts) {
    for (const auto& [name, own] : tensors) {
      const at::Tensor& saved = stored[part][name];
      if (!saved.defined() || saved.sizes() != own.sizes() || saved.dtype() != own.dtype())
        return AboutTensor(name, Invalid("it is missing, or is not ", Describe(own)));
      copies.emplace_back(own, saved);
    }
  }
  for (const auto& [own, saved] : copies) Overwrite(own, saved);
  MeasureWeights();
  bounds_.SetUsual(UsualChanges(state, layout_));
  return absl::OkStatus();
}

}  // namespace gradwire
