#include "cc/local/fused_shard.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <limits>
#include <memory>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/device/bucket.h"
#include "cc/device/crossing.h"
#include "cc/local/device_check.h"
#include "cc/optim/formula.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/norm.h"

namespace gradwire {
namespace {

constexpr const char* kMaster = "master";

bool IsOnDevices(Push push) {
  return !push.empty() && absl::c_none_of(push, [](const ParameterPush& each) {
    return each.update.weights[0].is_cpu();
  });
}

// On a device, only tensors that are laid alike can share a launch.
bool Suits(const at::Tensor& array, const at::Tensor& weight) {
  if (array.device() != weight.device()) return false;
  return weight.is_cpu() || !weight.is_non_overlapping_and_dense() ? array.is_contiguous()
                                                                   : AreLaidAlike(array, weight);
}

at::Tensor ArrayFor(const at::Tensor& weight) {
  const at::ScalarType type = ComputeType(weight.scalar_type());
  if (weight.is_cpu()) return HostEmpty(weight.sizes(), type);
  return weight.is_non_overlapping_and_dense()
             ? at::empty_strided(weight.sizes(), weight.strides(), weight.options().dtype(type))
             : at::empty(weight.sizes(), weight.options().dtype(type));
}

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
    const c10::NoGradGuard no_grad;
    const bool measures = options.check_finite || options.clip_global_norm;
    simd_.Reset(tensors);
    for (size_t position = 0; position < push.size(); ++position) {
      const Update& update = push[position].update;
      Slot& slot = slots_[push[position].id];
      PlaceState(update.weights[0], slot);
      TensorSpan unmeasured = update.gradients;
      if (SimdPass::Takes(update)) {
        simd_.Add(update, slot.floats);
      } else if (kernel_.Takes(update)) {
        kernel_.Add(update, slot.state, slot.master, position);
        unmeasured = {};
      } else {
        aten_.Add(update, slot.state, slot.master);
      }
      if (measures) squares_.Add(unmeasured);
    }
    aten_.CheckRoom();
    StepResult result;
    if (measures) {
      result = IsOnDevices(push) ? MeasureOnDevices(push, options)
                                 : MeasureOnHost(push, options.clip_global_norm);
    }
    if (options.spoiled != nullptr && !result.not_finite) result.not_finite = *options.spoiled;
    staged_count_ = options.count;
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
    aten_.Run(scaled, count, staged_gate_);
    kernel_.Run(scaled, count, staged_gate_);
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

StepResult FusedShard::MeasureOnHost(Push push, std::optional<double> max_norm) {
  const absl::Span<const double> sums = FetchSums(squares_, kernel_.StartSquareSums());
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
  staged_factor_ = result.clip_factor;
  return result;
}

// The devices clip whether or not the host waits, so that waiting changes no bit.
StepResult FusedShard::MeasureOnDevices(Push push, const StepOptions& options) {
  constexpr double kLargest = std::numeric_limits<double>::max();
  const std::optional<double> max_norm = options.clip_global_norm;
  DeviceCheck::Terms terms{push[0].update.weights[0].device(),
                           kernel_.StartSquareSums(),
                           {},
                           {},
                           optimizer_.rescale,
                           max_norm};
  absl::c_move(squares_.Start(), std::back_inserter(terms.gradients));
  std::vector<ParameterId> ids;
  SquareSums buffers;
  for (const auto& [id, update] : push) {
    const double limit =
        LargestSquareSum(update.weights[0].scalar_type(), optimizer_, max_norm.has_value());
    terms.limits.push_back(std::min(kLargest, limit / optimizer_.rescale / optimizer_.rescale));
    ids.push_back(id);
    buffers.Add({});
  }
  std::vector<std::string> names;
  for (const Suspect& each :
       options.defers != nullptr ? absl::MakeSpan(*options.defers) : absl::Span<const Suspect>()) {
    terms.limits.push_back(each.allows_infinity ? std::numeric_limits<double>::infinity()
                                                : kLargest);
    names.push_back(each.name);
    buffers.Add({&each.values, 1});
  }
  terms.buffers = buffers.Start();
  const auto check = std::make_shared<DeviceCheck>(terms, limits_);
  auto await = [this, check, max_norm, ids = std::move(ids), names = std::move(names)] {
    const auto [norm, refused] = check->Await();
    StepResult result{norm};
    if (refused) {
      result.not_finite = *refused < ids.size() ? NotFinite{NameOf(ids[*refused])}
                                                : NotFinite{names[*refused - ids.size()],
                                                            std::nullopt, /*in_buffer=*/true};
    } else if (max_norm) {
      result.clip_factor = ClipFactor(norm, *max_norm);
    }
    return result;
  };
  staged_gate_.factor = check->gate().factor;
  if (options.defers == nullptr) return await();
  staged_gate_.skip = check->gate().skip;
  StepResult unknown;
  unknown.deferred = {staged_gate_.skip, std::move(await)};
  return unknown;
}

absl::Status FusedShard::Check(const Update& update, const Slot& slot) {
  if (slot.last_push == pushes_) return Invalid("it appears twice in one step");
  GRADWIRE_RETURN_IF_ERROR(CheckFinite("the learning rate", update.rate));
  if (update.weights.empty() || !(Fuses(update) || AtenPass::Takes(update))) {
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

// Makes the state at a parameter's first step, and has it follow the weight to another device or
// layout.
void FusedShard::PlaceState(const at::Tensor& weight, Slot& slot) const {
  const at::Tensor& any = slot.state.empty() ? slot.master : slot.state[0];
  if (slot.device == weight.device() && (weight.is_cpu() || !any.defined() || Suits(any, weight)))
    return;
  // State made in inference mode could not be updated outside it.
  const c10::InferenceMode ordinary_tensors(false);
  const c10::NoGradGuard no_grad;
  if (!slot.type) {
    slot.state.resize(state_names_.size());
    for (at::Tensor& array : slot.state) array = ArrayFor(weight).zero_();
    const bool is_narrow = ComputeType(weight.scalar_type()) != weight.scalar_type();
    slot.master = is_narrow ? ArrayFor(weight).copy_(weight) : at::Tensor();
    slot.shape = weight.sizes();
    slot.type = weight.scalar_type();
  }
  slot.device.reset();
  slot.floats.clear();
  const auto place = [&](at::Tensor& array) {
    if (array.defined() && !Suits(array, weight)) array = ArrayFor(weight).copy_(array);
  };
  for (at::Tensor& array : slot.state) {
    place(array);
    if (IsPlainFloats(array)) slot.floats.push_back(array.data_ptr<float>());
  }
  place(slot.master);
  slot.device = weight.device();
}

void FusedShard::Abort() {
  staged_count_.reset();
  staged_factor_ = 1;
  staged_gate_ = {};
  kernel_.Reset();
  squares_.Reset();
  simd_.Reset();
  aten_.Reset();
}

}  // namespace gradwire
