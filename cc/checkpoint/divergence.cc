#include "cc/checkpoint/divergence.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/state_names.h"
#include "cc/tensor/kinds.h"

namespace gradwire {
namespace {

// Returns the name of the model's tensor that this is a copy or a state of.
std::string OwnerOf(const std::string& part, absl::string_view name) {
  if (part == kModelPart) return std::string(name);
  if (absl::StartsWith(part, kWorkerPart)) absl::ConsumePrefix(&name, kExchangePrefix);
  return StateKey::Parse(name).parameter;
}

}  // namespace

absl::Status CheckNotDiverged(const Checkpoint& checkpoint) {
  for (const auto& [part, tensors] : checkpoint.parts) {
    for (const auto& [name, tensor] : tensors)
      GRADWIRE_RETURN_IF_ERROR(CheckNotDiverged(checkpoint, part, name, tensor));
  }
  return absl::OkStatus();
}

absl::Status CheckNotDiverged(const Checkpoint& checkpoint, const std::string& part,
                              const std::string& name, const at::Tensor& tensor) {
  if (!tensor.is_floating_point() || IsFinite(tensor) ||
      checkpoint.may_be_infinite.count(OwnerOf(part, name)) > 0)
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "\"", name,
      "\" holds a NaN or an infinity, so training has diverged. The earlier checkpoints are kept"));
}

}  // namespace gradwire
