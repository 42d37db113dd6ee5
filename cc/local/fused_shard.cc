#include "cc/local/fused_shard.h"

#include <c10/core/GradMode.h>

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
#include "cc/device/crossing.h"
#include "cc/local/device_check.h"
#include "cc/optim/formula.h"
#include "cc/optim/optimizer_proto.h"
#include "cc/optim/small_moments.h"
#include "cc/table/anchor.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/norm.h"

namespace gradwire {
namespace {

// Rows are found by waiting for their devices, and tables are on the host.
bool IsOnDevices(Push push) {
  return !push.empty() && absl::c_none_of(push, [](const ParameterPush& each) {
    return each.update.weights[0].is_cpu() || each.update.rows != nullptr;
  });
}

}  // namespace

absl::StatusOr<ParameterId> FusedShard::Declare(std::string name) {
  if (!names_.insert(name).second) {
    return AboutParameter(name, absl::AlreadyExistsError("this name is already registered"));
  }
  slots_.push_back({std::move(name), &usual_});
  return static_cast<ParameterId>(slots_.size() - 1);
}

absl::Status FusedShard::CheckId(ParameterId id) const {
  if (id >= 0 && static_cast<size_t>(id) < slots_.size()) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("no parameter has the id ", id));
}

void FusedShard::SetRule(ParameterId id, const ParameterRule& rule) {
  Slot& slot = slots_.at(id);
  if (slot.state.empty()) slot.passes = &PassesFor(rule.optimizer);
  slot.rate_scale = rule.rate_scale;
  slot.codec = rule.codec;
}

bool FusedShard::TakesRows(ParameterId id, const at::Tensor& weight) const {
  return (OptimizerOf(id).sparse_rows && weight.dim() == 2) || TableOf(weight) != nullptr;
}

Passes& FusedShard::PassesFor(const Optimizer& optimizer) {
  return passes_.try_emplace(OptimizerToProto(optimizer).SerializeAsString(), optimizer)
      .first->second;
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
    for (auto& [key, passes] : passes_) passes.Reset(tensors);
    for (size_t position = 0; position < push.size(); ++position) {
      const Update& update = push[position].update;
      Slot& slot = slots_[push[position].id];
      GRADWIRE_ASSIGN_OR_RETURN(const bool is_measured, Stage(update, slot, options, position));
      if (measures) squares_.Add(is_measured ? TensorSpan() : update.gradients);
    }
    for (const auto& [key, passes] : passes_) passes.CheckRoom();
    StepResult result;
    if (measures)
      result = IsOnDevices(push) ? MeasureOnDevices(push, options) : MeasureOnHost(push, options);
    staged_factor_ /= options.divisor;
    if (options.spoiled != nullptr && !result.not_finite) result.not_finite = *options.spoiled;
    staged_count_ = options.count;
    return result;
  });
}

// Returns what Passes::Add does.
absl::StatusOr<bool> FusedShard::Stage(const Update& update, Slot& slot, const StepOptions& options,
                                       size_t position) {
  slot.state.Place(slot.passes->optimizer(), update.weights[0], !options.in_job);
  const std::shared_ptr<Table> table =
      update.rows != nullptr ? TableOf(update.weights[0]) : nullptr;
  if (!table) return slot.passes->Add(update, slot.state, options.count, position);
  if (options.measure_only)
    return AboutParameter(slot.name,
                          Invalid("a table cannot have an optimizer of the program's own"));
  if (!options.in_job)
    GRADWIRE_RETURN_IF_ERROR(tables_.Add(*table, slot.passes->optimizer(), update));
  return false;
}

absl::Status FusedShard::Commit(double pace) {
  if (!staged_count_) return absl::FailedPreconditionError("no step has been prepared");
  const absl::Cleanup unstage = [&] { Abort(); };
  return CatchAsStatus([&, count = *staged_count_] {
    const c10::NoGradGuard no_grad;
    for (auto& [key, passes] : passes_) passes.Run(count, staged_factor_, staged_gate_, pace);
    tables_.Run(count, staged_factor_);
    return absl::OkStatus();
  });
}

std::vector<SquareSums::Started> FusedShard::StartKernelSums() {
  std::vector<SquareSums::Started> started;
  for (auto& [key, passes] : passes_)
    absl::c_move(passes.StartSquareSums(), std::back_inserter(started));
  return started;
}

StepResult FusedShard::MeasureOnHost(Push push, const StepOptions& options) {
  const absl::Span<const double> sums = FetchSums(squares_, StartKernelSums());
  const std::optional<double> max_norm = options.clip_global_norm;
  const double rescale = optimizer().rescale;
  StepResult result;
  double square_sum = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    const double sum = sums[i] / options.divisor / options.divisor;
    square_sum += rescale * rescale * sum;
    const auto& [id, update] = push[i];
    if (!result.not_finite &&
        (!std::isfinite(square_sum) ||
         IsUnusable(sum, update.weights[0].scalar_type(), OptimizerOf(id), max_norm.has_value())))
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
  const double rescale = optimizer().rescale / options.divisor;
  DeviceCheck::Terms terms{
      push[0].update.weights[0].device(), StartKernelSums(), {}, {}, rescale, max_norm};
  absl::c_move(squares_.Start(), std::back_inserter(terms.gradients));
  std::vector<ParameterId> ids;
  SquareSums buffers;
  for (const auto& [id, update] : push) {
    const double limit =
        LargestSquareSum(update.weights[0].scalar_type(), OptimizerOf(id), max_norm.has_value());
    terms.limits.push_back(std::min(kLargest, limit / rescale / rescale));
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

absl::Status FusedShard::Check(const Update& update, const Slot& slot) const {
  if (slot.last_push == pushes_) return Invalid("it appears twice in one step");
  GRADWIRE_RETURN_IF_ERROR(CheckFinite("the learning rate", update.rate));
  if (update.rows != nullptr) {
    GRADWIRE_RETURN_IF_ERROR(slot.passes->optimizer().CheckTakesRows());
    return slot.state.CheckFits(update.weights[0]);
  }
  if (update.weights.empty() || !(slot.passes->Fuses(update) || AtenPass::Takes(update))) {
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
  GRADWIRE_RETURN_IF_ERROR(CheckMomentsSuit(slot.passes->optimizer(), weight.scalar_type()));
  return slot.state.CheckFits(weight);
}

void FusedShard::Abort() {
  staged_count_.reset();
  staged_factor_ = 1;
  staged_gate_ = {};
  squares_.Reset();
  tables_.Reset();
  for (auto& [key, passes] : passes_) passes.Reset();
}

}  // namespace gradwire
