#include "cc/worker/late_parameters.h"

#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "cc/checkpoint/state_names.h"
#include "cc/tensor/tensor_map.h"
#include "cc/worker/model_state.h"

namespace gradwire {
namespace {

template <class Wanted>
void Move(Checkpoint& from, Checkpoint& to, Wanted wanted) {
  to.run = from.run;
  for (const std::string part : {kModelPart, kOptimizerPart}) {
    TensorMap& tensors = from.parts[part];
    for (auto each = tensors.begin(); each != tensors.end();) {
      const auto here = each++;
      if (wanted(part == kModelPart ? here->first : StateKey::Parse(here->first).parameter))
        to.parts[part].insert(tensors.extract(here));
    }
  }
}

}  // namespace

void LateParameters::TakeFrom(Checkpoint& checkpoint, ModelSpan model) {
  Move(checkpoint, waiting_, [&](const std::string& name) {
    return absl::StartsWith(name, kPrefix) &&
           absl::c_none_of(model, [&](const ModelTensor& each) { return each.name == name; });
  });
}

absl::Status LateParameters::Claim(const ModelTensor& tensor, FusedShard& shard,
                                   const CheckpointOptions& options) {
  Checkpoint own;
  Move(waiting_, own, [&](const std::string& name) { return name == tensor.name; });
  if (own.parts.empty()) return absl::OkStatus();
  return ResumeModel(own, {&tensor, 1}, shard, options, /*too_late=*/false);
}

void LateParameters::AddTo(Checkpoint& checkpoint) const {
  for (const auto& [part, tensors] : waiting_.parts)
    checkpoint.parts[part].insert(tensors.begin(), tensors.end());
}

}  // namespace gradwire
