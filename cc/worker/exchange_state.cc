#include "cc/worker/exchange_state.h"

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/state_names.h"
#include "cc/tensor/assign.h"

namespace gradwire {

TensorMap CaptureExchange(Exchange& exchange, ModelSpan model, const Checkpoint& checkpoint) {
  const TensorMap& own = checkpoint.parts.at(kModelPart);
  TensorMap states;
  const auto add = [&](const std::string& name, const TensorMap& of_tensor) {
    for (const auto& [kind, tensor] : of_tensor) states[absl::StrCat(name, "/", kind)] = tensor;
  };
  for (uint32_t number = 0; number < exchange.bound().size(); ++number) {
    const std::string& name = exchange.bound()[number].name;
    add(name, exchange.end(number).Save(own.at(name)));
  }
  for (const ModelTensor& each : model) {
    if (!each.is_parameter() && !absl::c_linear_search(checkpoint.run.views(), each.name))
      add(each.name, {{kOwnState, own.at(each.name)}});
  }
  return states;
}

absl::Status RestoreExchange(Exchange& exchange, ModelSpan model, const TensorMap& states) {
  std::map<std::string, TensorMap> by_name = ByParameter(states);
  std::vector<Assignment> assignments;
  for (const ModelTensor& each : model) {
    if (each.is_parameter()) continue;
    // In the format's first checkpoints, a buffer's own value is called a replica too.
    for (const char* kind : {kOwnState, kReplicaState}) {
      const auto own = by_name[each.name].extract(kind);
      if (!own) continue;
      for (const at::Tensor& replica : each.replicas)
        assignments.push_back({replica, own.mapped()});
    }
  }
  AssignAll(assignments);
  for (uint32_t number = 0; number < exchange.bound().size(); ++number) {
    GRADWIRE_RETURN_IF_ERROR(
        exchange.end(number).Restore(std::move(by_name[exchange.bound()[number].name])));
  }
  return absl::OkStatus();
}

}  // namespace gradwire
