#include "cc/local/local.h"

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include "absl/base/optimization.h"
#include "absl/base/prefetch.h"
#include "absl/cleanup/cleanup.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/local/row_gradient.h"
#include "cc/optim/simd_pass.h"
#include "cc/optim/update.h"

namespace gradwire {
namespace {

// After a backward pass the tensors' headers have left the cache, and following
// them one parameter at a time costs more than updating a small one. Each round
// here asks for one more level of them, for all the parameters at once.
void PrefetchHeaders(absl::Span<const ParameterStep> parameters) {
  const auto for_each_weight = [&](const auto& visit) {
    for (const ParameterStep& each : parameters) {
      for (const at::Tensor& weight : each.weights) visit(*weight.unsafeGetTensorImpl());
    }
  };
  const auto header = [](const c10::TensorImpl& tensor) {
    for (size_t byte = 0; byte < sizeof(tensor); byte += ABSL_CACHELINE_SIZE) {
      absl::PrefetchToLocalCache(reinterpret_cast<const char*>(&tensor) + byte);
    }
  };
  const auto parts = [](const c10::TensorImpl& tensor) {
    absl::PrefetchToLocalCache(tensor.unsafe_storage().unsafeGetStorageImpl());
    absl::PrefetchToLocalCache(tensor.autograd_meta());
    // Its address is private, but a load that nothing waits for does as well.
    if (tensor.version_counter().enabled()) tensor.version_counter().current_version();
  };
  for_each_weight(header);
  for_each_weight(parts);
  for_each_weight(
      [&](const c10::TensorImpl& weight) { header(*weight.grad().unsafeGetTensorImpl()); });
  for_each_weight(
      [&](const c10::TensorImpl& weight) { parts(*weight.grad().unsafeGetTensorImpl()); });
}

}  // namespace

absl::StatusOr<std::shared_ptr<Local>> Local::Create(const Optimizer& optimizer) {
  GRADWIRE_RETURN_IF_ERROR(optimizer.Validate());
  return std::make_shared<Local>(optimizer);
}

absl::StatusOr<std::vector<ParameterRule>> Local::Follow(
    absl::Span<const Recipe> recipes, absl::Span<const ParameterId> ids,
    absl::Span<const ParameterFacts> parameters) {
  for (const ParameterId id : ids) GRADWIRE_RETURN_IF_ERROR(shard_.CheckId(id));
  GRADWIRE_ASSIGN_OR_RETURN(std::vector<ParameterRule> rules, FindRules(recipes, parameters));
  for (size_t i = 0; i < ids.size(); ++i) {
    shard_.SetRule(ids[i], rules[i]);
    rules[i].optimizer = shard_.OptimizerOf(ids[i]);
  }
  takes_turns_ = recipes.size() > 1;
  return rules;
}

absl::StatusOr<StepResult> Local::Step(absl::Span<const ParameterStep> parameters,
                                       const StepOptions& options) {
  committed_ = false;
  return Step(parameters, options, /*fuses=*/true, [&](Push push) -> absl::StatusOr<StepResult> {
    GRADWIRE_ASSIGN_OR_RETURN(StepResult result, shard_.Prepare(push, options));
    committed_ = !result.not_finite && !options.measure_only;
    if (committed_) GRADWIRE_RETURN_IF_ERROR(shard_.Commit());
    return result;
  });
}

absl::StatusOr<StepResult> Local::Step(absl::Span<const ParameterStep> parameters,
                                       const StepOptions& options, bool fuses, Updater updater) {
  return CatchAsStatus([&]() -> absl::StatusOr<StepResult> {
    const c10::NoGradGuard no_grad;
    if (replicas_.size() < parameters.size()) replicas_.resize(parameters.size());
    const absl::Cleanup release = [&] {
      shard_.Abort();
      by_rows_.clear();
      for (size_t i = 0; i < parameters.size(); ++i) replicas_[i].Release();
    };
    PrefetchHeaders(parameters);
    GRADWIRE_RETURN_IF_ERROR(Gather(parameters, options.clearing));
    if (SeparateGradients(parameters.size()))
      GRADWIRE_RETURN_IF_ERROR(Gather(parameters, options.clearing));
    GRADWIRE_RETURN_IF_ERROR(MergeTies(parameters));
    GRADWIRE_RETURN_IF_ERROR(Reduce(parameters, fuses));
    GRADWIRE_ASSIGN_OR_RETURN(StepResult result, updater(pushes_));
    if (result.not_finite || !options.measure_only) {
      for (const auto& [each, gradient] : by_rows_) ReleaseRowGradients(*each);
    }
    if (result.not_finite) {
      for (Replicas& each : replicas_) ClearGradients({&each});
      ReleaseGradients(replicas_, options.clearing);
    } else if (!options.measure_only) {
      BroadcastWeights(unfused_);
      ClearGradients(unfused_);
      if (options.clearing != Clearing::kZero) ReleaseGradients(replicas_, options.clearing);
    }
    return result;
  });
}

absl::Status Local::Gather(absl::Span<const ParameterStep> parameters, Clearing clearing) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    const ParameterStep& each = parameters[i];
    GRADWIRE_RETURN_IF_ERROR(shard_.CheckId(each.id));
    GRADWIRE_RETURN_IF_ERROR(AboutParameter(
        shard_.NameOf(each.id), replicas_[i].Assign(each.weights, each.gradients, clearing)));
  }
  return absl::OkStatus();
}

// Autograd can give two weights one gradient's memory, as in a.reshape(...) + b.reshape(...).
// Clearing the first would then clear the second. Returns whether any `.grad` was replaced.
bool Local::SeparateGradients(size_t parameters) {
  std::vector<const at::Tensor*> owners;
  TieFinder shared;
  for (size_t i = 0; i < parameters; ++i) {
    for (const at::Tensor& weight : replicas_[i].sharing) {
      owners.push_back(&weight);
      shared.Add(weight.unsafeGetTensorImpl()->grad());
    }
  }
  bool replaced = false;
  for (const TieFinder::Tie& tie : shared.Find()) {
    at::Tensor& gradient = owners[tie.second]->mutable_grad();
    if (gradient.is_same(owners[tie.first]->mutable_grad())) continue;
    gradient = gradient.clone();
    replaced = true;
  }
  return replaced;
}

// Leaves the later parameter of each tie with no replicas.
absl::Status Local::MergeTies(absl::Span<const ParameterStep> parameters) {
  ties_.Reset();
  for (const ParameterStep& each : parameters) ties_.Add(each.weights[0]);
  for (const auto& [first, second, exact] : ties_.Find()) {
    if (!exact) {
      return Invalid("parameters \"", shard_.NameOf(parameters[first].id), "\" and \"",
                     shard_.NameOf(parameters[second].id),
                     "\" overlap in memory without being the same view. Make them one "
                     "parameter, or give each its own memory");
    }
    replicas_[first].Merge(replicas_[second]);
    replicas_[second].Release();
  }
  return absl::OkStatus();
}

// Fills `pushes_`, summing the gradients of what the shard cannot fuse.
absl::Status Local::Reduce(absl::Span<const ParameterStep> parameters, bool can_fuse) {
  pushes_.clear();
  unfused_.clear();
  for (size_t i = 0; i < parameters.size(); ++i) {
    Replicas& each = replicas_[i];
    if (each.weights.empty()) continue;
    const ParameterId id = parameters[i].id;
    Update update{parameters[i].rate * shard_.RateScaleOf(id), each.gradients, each.weights,
                  each.own_gradients};
    if (shard_.TakesRows(id, each.weights[0])) {
      absl::StatusOr<RowSet> sum = SumRowGradients(each);
      if (!sum.ok()) return AboutParameter(shard_.NameOf(id), sum.status());
      const RowSet& rows = by_rows_.emplace_back(&each, *std::move(sum)).second;
      update = {update.rate, {&rows.values, 1}, each.weights, {}, false, &rows.ids};
      each.own_gradients.clear();
      each.releasing.clear();
    } else if (!can_fuse || !shard_.Fuses(id, update)) {
      unfused_.push_back(&each);
      update = {update.rate, {&each.sum, 1}, update.weights.first(1), {}};
    }
    pushes_.push_back({id, update});
  }
  SumGradients(unfused_);
  if (unfused_.empty()) return absl::OkStatus();
  ParameterPush* push = pushes_.data();
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!replicas_[i].weights.empty()) (push++)->update.disposable = replicas_[i].IsSumDisposable();
  }
  return absl::OkStatus();
}

}  // namespace gradwire
