#include "cc/algorithm/change_ends.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "cc/algorithm/arrays.h"
#include "cc/checkpoint/state_names.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/reals.h"

namespace gradwire {

at::Tensor ChangeWorkerEnd::WantsOnHost() const {
  return has_shared() && !EncodesOnDevice() ? Value() : at::Tensor();
}

bool ChangeWorkerEnd::Encode(const Input& input) {
  settles_ = input.settles != nullptr;
  const bool is_delayed = plan_.terms.delay > 0 && !settles_;
  if (!has_shared() || (is_delayed && !HasDeparted())) return true;
  at::Tensor own = is_delayed ? State(kStartedState) : Value();
  if (!is_delayed && !EncodesOnDevice()) own = OnHost(input.own, tensor_.type);
  at::Tensor base = State(kSharedState);
  if (state_.count(kPendingState) > 0) base = base.sub(State(kPendingState));
  return Send(
      input.settles != nullptr ? *input.settles : *tensor_.rule.up, own,
      {KeyFor(input), tensor_.rule.up_feedback, /*warm_up=*/1, base, -1, Array(next_residual_)});
}

void ChangeWorkerEnd::Depart() {
  if (has_shared()) Overwrite(State(kStartedState), Value());
}

// The worker trains on with the part of its change that it has not sent.
void ChangeWorkerEnd::Follow(const at::Tensor& shared, std::vector<Assignment>& later) {
  const double decay = plan_.compression.decay;
  if (HasDeparted() && !settles_) {
    const at::Tensor pending = State(kStartedState);
    AddArrays(shared, -1, pending, pending);
    AddArrays(pending, decay, next_residual_, pending);
    state_.erase(kStartedState);
    state_[kPendingState] = pending;
  } else if (outgoing.empty() || settles_) {
    state_.erase(kStartedState);
    state_.erase(kPendingState);
    Give(shared, later);
  } else {
    const at::Tensor own = IsArray() ? Value() : next_residual_;
    AddArrays(shared, decay, next_residual_, own);
    Give(own, later);
  }
}

void ChangeWorkerEnd::MergeLate(std::vector<Assignment>& later) {
  if (state_.count(kPendingState) == 0) return;
  const at::Tensor pending = State(kPendingState);
  const at::Tensor own = IsArray() ? Value() : pending;
  AddArrays(EncodesOnDevice() ? Value() : OnHost(Value(), tensor_.type), 1, pending, own);
  state_.erase(kPendingState);
  Give(own, later);
}

at::Tensor ChangeWorkerEnd::Adopt() {
  state_.erase(kStartedState);
  state_.erase(kPendingState);
  return ParameterWorkerEnd::Adopt();
}

bool ChangeWorkerEnd::IsArray() const {
  return EncodesOnDevice() ? Value().scalar_type() == at::kFloat && Value().requires_grad()
                           : Reals::CanView(Value());
}

// A change that any worker has made must count.
std::optional<double> ChangeShardEnd::Rate(const Commitment& commitment) const {
  const auto has_it = [&](const auto& push) { return push->rates.contains(number_); };
  if (absl::c_none_of(commitment.pushes, has_it)) return std::nullopt;
  return plan_.spec.local_steps() > 0 ? plan_.spec.outer_rate() : 1;
}

// A change points the other way from a gradient.
double ChangeShardEnd::Factor(const Commitment& commitment) const {
  return -ParameterShardEnd::Factor(commitment);
}

}  // namespace gradwire
