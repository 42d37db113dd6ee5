#include "cc/checkpoint/flattener.h"

#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <cstdint>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/segment.h"
#include "cc/optim/optimizer.h"
#include "cc/tensor/kinds.h"

namespace gradwire {

absl::Status Flattener::Add(const std::string& part, TensorMap tensors) {
  const c10::InferenceMode ordinary_tensors(false);
  if (absl::StartsWith(part, kShardPart)) return AddShard(tensors);
  if (absl::StartsWith(part, kWorkerPart)) return AddWorker(part, tensors);
  result_.parts[PartInMemory(part)].merge(tensors);
  return absl::OkStatus();
}

Checkpoint Flattener::Finish() && {
  TensorMap& optimizer = result_.parts[kOptimizerPart];
  TensorMap& model = result_.parts[kModelPart];
  for (auto& [name, weights] : shared_) {
    at::Tensor& stored = model[name];
    if (unsent_.count(name) > 0) {
      // A buffer may hold infinities, which have no differences.
      const at::Tensor sum = weights.add(unsent_[name]);
      weights = sum.where(sum.isfinite(), stored.to(sum.scalar_type()));
    }
    const auto state = optimizer.lower_bound(name + "/");
    if (stored.dtype() != weights.dtype() && state != optimizer.end() &&
        StateKey::Parse(state->first).parameter == name) {
      optimizer[absl::StrCat(name, "/", kMasterState)] = weights;
    }
    stored = weights.to(stored.scalar_type());
  }
  proto::RunState& run = result_.run;
  if (const auto own = run.exchange().by_rank().find(rank_);
      own != run.exchange().by_rank().end()) {
    run.set_user_state(own->second.user_state());
    // After a summons, workers that take local steps may each be at another.
    if (own->second.exchange().attempts() == run.exchange().attempts())
      *run.mutable_data() = own->second.data();
    *run.mutable_listeners() = own->second.listeners();
    if (own->second.has_loss_scale()) *run.mutable_loss_scale() = own->second.loss_scale();
    if (own->second.has_java_random()) run.set_java_random(own->second.java_random());
  }
  if (run.has_exchange()) run.mutable_exchange()->clear_by_rank();
  return std::move(result_);
}

absl::Status Flattener::AddShard(const TensorMap& tensors) {
  for (const auto& [name, values] : tensors) {
    const auto [parameter, state, segment] = StateKey::Parse(name, /*of_segment=*/true);
    if (IsReshaped(parameter)) continue;
    const bool is_optimizer = state != kWeightsState && state != kResidualState;
    if (is_optimizer && state != kEmaState &&
        (result_.run.exchange().sends_change() || absl::StartsWith(state, kExchangeStatePrefix)))
      continue;
    TensorMap* const own = state == kWeightsState ? &shared_ : &unsent_;
    TensorMap& map = is_optimizer ? result_.parts[kOptimizerPart] : *own;
    GRADWIRE_ASSIGN_OR_RETURN(
        const at::Tensor whole,
        Entry(map, is_optimizer ? absl::StrCat(parameter, "/", state) : parameter, parameter));
    if (segment >= SegmentCount(whole.numel()) || values.dim() != 1 ||
        static_cast<size_t>(values.numel()) != SegmentLength(whole.numel(), segment)) {
      return absl::DataLossError(absl::StrCat("\"", name, "\" does not fit its parameter"));
    }
    whole.view(-1)
        .narrow(0, static_cast<int64_t>(segment * kSegmentSize), values.numel())
        .copy_(values);
  }
  return absl::OkStatus();
}

absl::Status Flattener::AddWorker(const std::string& part, const TensorMap& tensors) {
  if (part == absl::StrCat(kWorkerPart, rank_))
    result_.parts[kRandomPart] = WithPrefix(tensors, kRandomPrefix);
  const bool sends_change = result_.run.exchange().sends_change();
  if (sends_change) result_.parts[kOptimizerPart].merge(WithPrefix(tensors, kOptimizerPrefix));
  const TensorMap states = WithPrefix(tensors, kExchangePrefix);
  for (const auto& [name, replica] : states) {
    const StateKey key = StateKey::Parse(name);
    const auto shared = states.find(absl::StrCat(key.parameter, "/", kSharedState));
    const bool has_unsent = key.state == kOwnState
                                ? replica.is_floating_point() && !IsReshaped(key.parameter) &&
                                      shared != states.end() &&
                                      replica.sizes() == shared->second.sizes()
                                : key.state == kReplicaState && sends_change;
    if (!has_unsent || shared == states.end()) continue;
    GRADWIRE_ASSIGN_OR_RETURN(const at::Tensor unsent,
                              Entry(unsent_, key.parameter, key.parameter));
    const auto master =
        tensors.find(absl::StrCat(kOptimizerPrefix, key.parameter, "/", kMasterState));
    const at::Tensor& own = master == tensors.end() ? replica : master->second;
    if (own.sizes() != unsent.sizes() || shared->second.sizes() != unsent.sizes()) {
      return absl::DataLossError(absl::StrCat("\"", name, "\" does not fit its parameter"));
    }
    shared_.emplace(key.parameter, shared->second);
    const proto::ExchangeState& exchange = result_.run.exchange();
    const bool sums =
        key.state == kReplicaState && absl::StrContains(exchange.settings(), "; sum;");
    const at::Tensor change = own.sub(shared->second);
    if (const auto pending = states.find(absl::StrCat(key.parameter, "/", kPendingState));
        pending != states.end())
      change.add_(pending->second);
    unsent.add_(change, sums ? 1 : 1.0 / std::max(exchange.by_rank_size(), 1));
  }
  return absl::OkStatus();
}

bool Flattener::IsReshaped(const std::string& name) const {
  return absl::c_linear_search(result_.run.reshaped_buffers(), name);
}

absl::StatusOr<at::Tensor> Flattener::Entry(TensorMap& map, const std::string& key,
                                            const std::string& parameter) {
  const TensorMap& model = result_.parts[kModelPart];
  const auto found = model.find(parameter);
  if (found == model.end())
    return absl::DataLossError(
        absl::StrCat("it has state for \"", parameter, "\", which is not in its model"));
  at::Tensor& entry = map[key];
  if (!entry.defined())
    entry = at::zeros(found->second.sizes(), ComputeType(found->second.scalar_type()));
  return entry;
}

}  // namespace gradwire
