#include "cc/federated/transfer.h"

#include <string>
#include <vector>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/rule_names.h"

namespace gradwire {
namespace {

bool KeepsWeights(const Codec& codec) {
  return codec.loss() == Codec::Loss::kNone || codec.loss() == Codec::Loss::kSlight;
}

}  // namespace

absl::StatusOr<Codecs> Codecs::Parse(absl::string_view spec) {
  GRADWIRE_ASSIGN_OR_RETURN(Compression compression, Compression::Parse(spec));
  Compression only_codecs;
  only_codecs.up = {compression.up.codec, compression.up.rules};
  only_codecs.down = {compression.down.codec, compression.down.rules};
  if (only_codecs.Spec() != compression.Spec())
    return Invalid(
        "federated training keeps no state for a client, so its compression takes only codecs and "
        "rules");
  if (compression.down.Any([&](const Codec& down) {
        return !KeepsWeights(down) &&
               !compression.up.Any([&](const Codec& up) { return up.Spec() == down.Spec(); });
      })) {
    return Invalid(
        "a federated downlink carries weights, so its codec must be exact, fp16, bf16 or int8");
  }
  return Codecs(std::move(compression));
}

absl::Status Codecs::CheckRules(const ModelLayout& layout) const {
  std::vector<std::string> names;
  for (const ModelLayout::Tensor& each : layout.tensors) {
    if (each.role == ModelLayout::Role::PARAMETER) names.push_back(each.name);
  }
  return CheckRuleNames(compression_, names);
}

const Codec& Codecs::Up(const ModelLayout::Tensor& tensor, size_t size) const {
  return tensor.role == ModelLayout::Role::PARAMETER
             ? compression_.up.For(tensor.name, static_cast<int64_t>(size))
             : *exact_;
}

const Codec& Codecs::Down(const ModelLayout::Tensor& tensor, size_t size) const {
  const Codec& codec = compression_.down.For(tensor.name, static_cast<int64_t>(size));
  return tensor.role == ModelLayout::Role::PARAMETER && KeepsWeights(codec) ? codec : *exact_;
}

}  // namespace gradwire
