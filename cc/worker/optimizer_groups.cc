#include "cc/worker/optimizer_groups.h"

#include <map>

#include "cc/optim/optimizer_proto.h"

namespace gradwire {

OptimizerGroups GroupsOf(ModelSpan model, const FusedShard& shard) {
  // The shard has one object for each optimizer.
  std::map<std::string, const Optimizer*> by_name;
  for (const ModelTensor& each : model) {
    const Optimizer* own = each.id ? &shard.OptimizerOf(*each.id) : &shard.optimizer();
    if (own != &shard.optimizer()) by_name[each.name] = own;
  }
  OptimizerGroups groups;
  absl::flat_hash_map<const Optimizer*, proto::OptimizerGroup*> by_optimizer;
  for (const auto& [name, optimizer] : by_name) {
    proto::OptimizerGroup*& group = by_optimizer[optimizer];
    if (group == nullptr) {
      group = groups.Add();
      *group->mutable_optimizer() = OptimizerToProto(*optimizer);
    }
    group->add_parameters(name);
  }
  return groups;
}

SavedOptimizers::SavedOptimizers(const proto::RunState& run) : usual_(run.optimizer()) {
  for (const proto::OptimizerGroup& group : run.groups()) {
    for (const std::string& name : group.parameters()) others_[name] = &group.optimizer();
  }
}

const proto::OptimizerSpec& SavedOptimizers::Of(const std::string& parameter) const {
  const auto found = others_.find(parameter);
  return found == others_.end() ? usual_ : *found->second;
}

}  // namespace gradwire
