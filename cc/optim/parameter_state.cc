#include "cc/optim/parameter_state.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <string>
#include <utility>

#include "cc/base/errors.h"
#include "cc/device/bucket.h"
#include "cc/optim/small_moments.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/host_memory.h"

namespace gradwire {
namespace {

bool IsCompact(const at::Tensor& array, const at::Tensor& weight) {
  return IsSmallMoment(array, weight.sizes()) || IsRowwise(array, weight.sizes());
}

// On a device, only tensors that are laid alike can share a launch.
bool Suits(const at::Tensor& array, const at::Tensor& weight) {
  if (array.device() != weight.device()) return false;
  return weight.is_cpu() || !weight.is_non_overlapping_and_dense() || IsCompact(array, weight)
             ? array.is_contiguous()
             : AreLaidAlike(array, weight);
}

at::Tensor ArrayFor(const at::Tensor& weight) {
  const at::ScalarType type = ComputeType(weight.scalar_type());
  if (weight.is_cpu()) return HostEmpty(weight.sizes(), type);
  return weight.is_non_overlapping_and_dense()
             ? at::empty_strided(weight.sizes(), weight.strides(), weight.options().dtype(type))
             : at::empty(weight.sizes(), weight.options().dtype(type));
}

void Move(at::Tensor& array, const at::Tensor& weight) {
  if (!array.defined() || Suits(array, weight)) return;
  array = IsCompact(array, weight) ? array.to(weight.device()).contiguous()
                                   : ArrayFor(weight).copy_(array);
}

at::Tensor NewState(const Optimizer& optimizer, absl::string_view name, const at::Tensor& weight) {
  if (const std::optional<MomentFormat> format = SmallFormat(optimizer, name))
    return NewMoment(*format, weight.sizes(), weight.device());
  return ArrayFor(optimizer.rowwise && weight.dim() == 2 ? weight.narrow(1, 0, 1) : weight).zero_();
}

at::Tensor Find(const TensorMap& state, absl::string_view name) {
  const auto found = state.find(std::string(name));
  return found == state.end() ? at::Tensor() : found->second;
}

float* FloatsOf(const at::Tensor& array) {
  return array.defined() && IsPlainFloats(array) ? array.mutable_data_ptr<float>() : nullptr;
}

}  // namespace

ParameterState::ParameterState(const Optimizer& optimizer, const at::Tensor& weight,
                               const TensorMap& state) {
  if (state.empty()) return;
  const c10::InferenceMode ordinary_tensors(false);
  type_ = weight.scalar_type();
  shape_ = weight.sizes();
  master_ = Find(state, kMasterState);
  if (optimizer.ema_decay) ema_ = Find(state, kEmaState);
  for (const absl::string_view name : optimizer.State()) {
    const at::Tensor given = Find(state, name);
    if (!given.defined()) continue;
    if (optimizer.rowwise && shape_.size() == 2) {
      arrays_.push_back(given.narrow(1, 0, 1).contiguous());
      continue;
    }
    const at::Tensor wide = WidenState(given.contiguous(), name, shape_);
    const std::optional<MomentFormat> format = SmallFormat(optimizer, name);
    arrays_.push_back(format ? NewMoment(*format, shape_, wide.device()) : wide);
    if (format) StoreMoment(*format, wide, /*count=*/0, arrays_.back());
  }
}

absl::Status ParameterState::Check(const Optimizer& optimizer, const at::Tensor& weight,
                                   const TensorMap& state) {
  const at::ScalarType type = ComputeType(weight.scalar_type());
  const bool has_ema = state.count(kEmaState) > 0;
  std::vector<absl::string_view> names;
  if (state.size() > (has_ema ? 1 : 0)) {
    names = optimizer.State();
    if (type != weight.scalar_type()) names.emplace_back(kMasterState);
  }
  if (has_ema) names.emplace_back(kEmaState);
  for (const absl::string_view name : names) {
    const at::Tensor array = Find(state, name);
    const bool may_be_small =
        optimizer.IsAdam() && type == at::kFloat && name != kMasterState && name != kEmaState;
    const bool fits =
        array.defined() && ((array.scalar_type() == type &&
                             (array.sizes() == weight.sizes() ||
                              (name == "history" && IsRowwise(array, weight.sizes())))) ||
                            (may_be_small && IsSmallMoment(array, weight.sizes())));
    if (!fits)
      return Invalid("its optimizer state has no \"", name, "\" that fits ", Describe(weight));
  }
  if (state.size() != names.size())
    return Invalid("its optimizer state belongs to another optimizer");
  return absl::OkStatus();
}

absl::Status ParameterState::CheckFits(const at::Tensor& weight) const {
  if (!type_ || (weight.scalar_type() == *type_ && weight.sizes().equals(shape_)))
    return absl::OkStatus();
  return Invalid("it is ", Describe(weight), ", but its optimizer state was made for ",
                 TypeName(*type_), " ", ShapeName(shape_),
                 ". A parameter that changes its shape or type needs a new optimizer");
}

bool ParameterState::IsLaidFor(const at::Tensor& weight) const {
  if (device_ != weight.device()) return false;
  const auto suits = [&](const at::Tensor& array) {
    return !array.defined() || Suits(array, weight);
  };
  return weight.is_cpu() ||
         ((arrays_.empty() || suits(arrays_[0])) && suits(master_) && suits(ema_));
}

void ParameterState::Place(const Optimizer& optimizer, const at::Tensor& weight, bool keeps_ema) {
  if (keeps_ema == keeps_ema_ && IsLaidFor(weight)) return;
  // State made in inference mode could not be updated outside it.
  const c10::InferenceMode ordinary_tensors(false);
  const c10::NoGradGuard no_grad;
  // A copy, so that running out of memory leaves nothing half made.
  ParameterState next = *this;
  const std::vector<absl::string_view> names = optimizer.State();
  for (size_t i = next.arrays_.size(); i < names.size(); ++i)
    next.arrays_.push_back(NewState(optimizer, names[i], weight));
  if (!master_.defined() && ComputeType(weight.scalar_type()) != weight.scalar_type())
    next.master_ = ArrayFor(weight).copy_(weight);
  if (!ema_.defined() && keeps_ema && optimizer.ema_decay)
    next.ema_ = ArrayFor(weight).copy_(weight);
  next.addresses_.arrays.clear();
  for (at::Tensor& array : next.arrays_) {
    Move(array, weight);
    if (array.is_cpu()) next.addresses_.arrays.push_back(array.mutable_data_ptr());
  }
  Move(next.master_, weight);
  Move(next.ema_, weight);
  next.addresses_.master = FloatsOf(next.master_);
  next.addresses_.ema = FloatsOf(next.ema_);
  next.type_ = weight.scalar_type();
  next.shape_ = weight.sizes();
  next.device_ = weight.device();
  next.keeps_ema_ = keeps_ema;
  *this = std::move(next);
}

TensorMap ParameterState::Named(const Optimizer& optimizer) const {
  const std::vector<absl::string_view> names = optimizer.State();
  TensorMap state;
  for (size_t i = 0; i < arrays_.size(); ++i) state.emplace(names[i], arrays_[i]);
  if (master_.defined()) state[kMasterState] = master_;
  if (ema_.defined()) state[kEmaState] = ema_;
  return state;
}

}  // namespace gradwire
