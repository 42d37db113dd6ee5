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

absl::Status CheckSamples(int64_t samples) {
  constexpr int64_t kMost = int64_t{1} << 31;
  return samples >= 1 && samples <= kMost
             ? absl::OkStatus()
             : Invalid("its number of samples must be from 1 to ", kMost, ", but is ", samples);
}

absl::StatusOr<Codecs> Codecs::Parse(absl::string_view spec) {
  GRADWIRE_ASSIGN_OR_RETURN(Compression compression, Compression::Parse(spec));
  Compression only_codecs;
  only_codecs.up = {compression.up.codec, compression.up.rules, compression.up.feedback};
  only_codecs.down = {compression.down.codec, compression.down.rules};
  // A clause for both directions is taken to mean the uplink, as a codec is.
  if (compression.down.feedback == compression.up.feedback) compression.down.feedback.reset();
  if (only_codecs.Spec() != compression.Spec())
    return Invalid(
        "federated compression takes only codecs and rules, and error feedback on the uplink");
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

bool Codecs::HasFeedback(const Codec& up) const {
  return up.loss() != Codec::Loss::kNone &&
         compression_.up.feedback.value_or(up.loss() == Codec::Loss::kBiased);
}

const Codec& Codecs::Down(const ModelLayout::Tensor& tensor, size_t size) const {
  const Codec& codec = compression_.down.For(tensor.name, static_cast<int64_t>(size));
  return tensor.role == ModelLayout::Role::PARAMETER && KeepsWeights(codec) ? codec : *exact_;
}

}  // namespace gradwire
