#include "cc/local/fused_shard.h"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <cmath>
#include <cstddef>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/optim/formula.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/norm.h"

namespace gradwire {
namespace {

constexpr const char* kMaster = "master";

}  // namespace

absl::StatusOr<ParameterId> FusedShard::Declare(std::string name) {
  if (!names_.insert(name).second) {
    return AboutParameter(name, absl::AlreadyExistsError("this name is already registered"));
  }
  slots_.push_back({std::move(name)});
  return static_cast<ParameterId>(slots_.size() - 1);
}

absl::Status FusedShard::CheckId(ParameterId id) const {
  if (id >= 0 && static_cast<size_t>(id) < slots_.size()) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("no parameter has the id ", id));
}

absl::StatusOr<StepResult> FusedShard::Prepare(Push push, const StepOptions& options) {
  Abort();
  ++pushes_;
  if (options.count < 1)
    return Invalid("the update count must be at least 1, but is ", options.count);
  size_t tensors = 0;
  for (const auto& [id, update] : push) {
    tensors += update.gradients.size() + update.weights.size() + update.cleared.size();
    GRADWIRE_RETURN_IF_ERROR(CheckId(id));
    Slot& slot = slots_[id];
    GRADWIRE_RETURN_IF_ERROR(AboutParameter(slot.name, Check(update, slot)));
    slot.last_push = pushes_;
  }
  return CatchAsStatus([&]() -> absl::StatusOr<StepResult> {
    StepResult result = options.check_finite || options.clip_global_norm
                            ? Measure(push, options.clip_global_norm)
                            : StepResult();
    if (options.spoiled != nullptr && !result.not_finite) result.not_finite = *options.spoiled;
    simd_.Reset(tensors);
    for (const auto& [id, update] : push) {
      Slot& slot = slots_[id];
      PlaceState(update.weights[0], slot);
      if (SimdPass::Takes(update)) {
        simd_.Add(update, slot.floats);
      } else {
        aten_.Add(update, slot.state, slot.master);
      }
    }
    aten_.CheckRoom();
    staged_count_ = options.count;
    staged_factor_ = result.clip_factor;
    return result;
  });
}

absl::Status FusedShard::Commit() {
  if (!staged_count_) return absl::FailedPreconditionError("no step has been prepared");
  const absl::Cleanup unstage = [&] { Abort(); };
  return CatchAsStatus([&, count = *staged_count_] {
    const c10::NoGradGuard no_grad;
    Optimizer scaled = optimizer_;
    scaled.rescale *= staged_factor_;
    aten_.Run(scaled, count);
    simd_.Run(scaled, count);
    return absl::OkStatus();
  });
}

TensorMap FusedShard::GetState(ParameterId id) const {
  const Slot& slot = slots_[id];
  TensorMap state;
  for (size_t i = 0; i < slot.state.size(); ++i) state.emplace(state_names_[i], slot.state[i]);
  if (slot.master.defined()) state[kMaster] = slot.master;
  return state;
}

absl::Status FusedShard::CheckState(const at::Tensor& weight, const TensorMap& state) const {
  if (state.empty()) return absl::OkStatus();
  const at::ScalarType type = ComputeType(weight.scalar_type());
  std::vector<absl::string_view> names = state_names_;
  if (type != weight.scalar_type()) names.emplace_back(kMaster);
  for (const absl::string_view name : names) {
    const auto found = state.find(std::string(name));
    if (found == state.end() || found->second.scalar_type() != type ||
        found->second.sizes() != weight.sizes()) {
      return Invalid("its optimizer state has no \"", name, "\" that fits ", Describe(weight));
    }
  }
  if (state.size() != names.size())
    return Invalid("its optimizer state belongs to another optimizer");
  return absl::OkStatus();
}

void FusedShard::SetState(ParameterId id, const at::Tensor& weight, const TensorMap& state) {
  Slot& slot = slots_[id];
  slot = {std::move(slot.name)};
  if (state.empty()) return;
  for (const absl::string_view name : state_names_)
    slot.state.push_back(state.at(std::string(name)).contiguous());
  if (state.count(kMaster) > 0) slot.master = state.at(kMaster);
  slot.shape = weight.sizes();
  slot.type = weight.scalar_type();
}

StepResult FusedShard::Measure(Push push, std::optional<double> max_norm) {
  const c10::NoGradGuard no_grad;
  for (const ParameterPush& each : push) squares_.Add(each.update.gradients);
  const absl::Span<const double> sums = squares_.Run();
  StepResult result;
  double square_sum = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    square_sum += optimizer_.rescale * optimizer_.rescale * sums[i];
    const auto& [id, update] = push[i];
    if (!result.not_finite &&
        (!std::isfinite(square_sum) ||
         IsUnusable(sums[i], update.weights[0].scalar_type(), optimizer_, max_norm.has_value())))
      result.not_finite = {slots_[id].name};
  }
  result.gradient_norm = std::sqrt(square_sum);
  if (max_norm && !result.not_finite)
    result.clip_factor = ClipFactor(*result.gradient_norm, *max_norm);
  return result;
}

absl::Status FusedShard::Check(const Update& update, const Slot& slot) const {
  if (slot.last_push == pushes_) return Invalid("it appears twice in one step");
  GRADWIRE_RETURN_IF_ERROR(CheckFinite("the learning rate", update.rate));
  if (update.weights.empty() || !(SimdPass::Takes(update) || AtenPass::Takes(update))) {
    return Invalid("its push must be reduced to one weight and one gradient");
  }
  const at::Tensor& weight = update.weights[0];
  for (const TensorSpan tensors : {update.weights, update.gradients, update.cleared}) {
    for (const at::Tensor& tensor : tensors) {
      if (tensor.sizes() != weight.sizes()) {
        return Invalid("its push mixes ", Describe(weight), " with ", Describe(tensor));
      }
    }
  }
  if (slot.type && (weight.scalar_type() != *slot.type || !weight.sizes().equals(slot.shape))) {
    return Invalid("it is ", Describe(weight), ", but its optimizer state was made for ",
                   TypeName(*slot.type), " ", ShapeName(slot.shape),
                   ". A parameter that changes its shape or type needs a new optimizer");
  }
  return absl::OkStatus();
}

// Makes the state at a parameter's first step, and has it follow the weight to
// another device.
void FusedShard::PlaceState(const at::Tensor& weight, Slot& slot) const {
  if (slot.device == weight.device()) return;
  // State made in inference mode could not be updated outside it.
  const c10::InferenceMode ordinary_tensors(false);
  if (!slot.type) {
    const at::TensorOptions options = weight.options().dtype(ComputeType(weight.scalar_type()));
    slot.state.resize(state_names_.size());
    for (at::Tensor& array : slot.state) {
      array = weight.is_cpu() ? HostZeros(weight.sizes(), ComputeType(weight.scalar_type()))
                              : at::zeros(weight.sizes(), options);
    }
    slot.master = options.dtype() == weight.dtype() ? at::Tensor() : weight.detach().to(options);
    slot.shape = weight.sizes();
    slot.type = weight.scalar_type();
  }
  slot.device.reset();
  slot.floats.clear();
  for (at::Tensor& array : slot.state) {
    array = array.to(weight.device());
    if (array.is_cpu() && array.scalar_type() == at::kFloat)
      slot.floats.push_back(array.data_ptr<float>());
  }
  if (slot.master.defined()) slot.master = slot.master.to(weight.device());
  slot.device = weight.device();
}

void FusedShard::Abort() {
  staged_count_.reset();
  squares_.Reset();
  simd_.Reset();
  aten_.Reset();
}

}  // namespace gradwire
