// Each worker runs the optimizer itself, and sends how far its weights have moved: after every step
// or, with local steps (DiLoCo; Douillard et al., 2023), after so many. The shards apply the mean
// of those changes through an outer optimizer.

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/algorithm/container.h"
#include "cc/algorithm/algorithm.h"
#include "cc/algorithm/arrays.h"
#include "cc/algorithm/catalog.h"
#include "cc/algorithm/parameter_shard_end.h"
#include "cc/algorithm/parameter_worker_end.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/codec.h"
#include "cc/codec/codecs.h"
#include "cc/codec/compression.h"
#include "cc/optim/optimizer.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

// The worker's weights are the shards' plus all that it has not sent, so it needs no residual.
class ChangeWorkerEnd : public ParameterWorkerEnd {
 public:
  using ParameterWorkerEnd::ParameterWorkerEnd;

  void BeforeChange() override { KeepShared(); }
  bool CarriesWrites() const override { return has_shared(); }
  void Advance() override {}

  at::Tensor WantsOnHost() const override {
    return has_shared() && !EncodesOnDevice() ? Value() : at::Tensor();
  }

  bool Encode(const Input& input) override {
    if (!has_shared()) return true;
    const at::Tensor own = EncodesOnDevice() ? Value() : OnHost(input.own, tensor_.type);
    return Send(input.settles ? *Exact() : *tensor_.rule.up, own,
                {KeyFor(input), tensor_.rule.up_feedback, /*warm_up=*/1, State(kSharedState), -1,
                 Array(next_residual_)});
  }

 protected:
  // The worker trains on with the part of its change that it has not sent.
  at::Tensor OwnWeights(const at::Tensor& shared) override {
    if (outgoing.empty()) return shared;
    const bool in_place = EncodesOnDevice()
                              ? Value().scalar_type() == at::kFloat && Value().requires_grad()
                              : Reals::CanView(Value());
    at::Tensor own = in_place ? Value() : next_residual_;
    AddArrays(shared, 1, next_residual_, own);
    return own;
  }
};

class ChangeShardEnd : public ParameterShardEnd {
 public:
  using ParameterShardEnd::ParameterShardEnd;

 protected:
  // A change that any worker has made must count.
  std::optional<double> Rate(const Commitment& commitment) const override {
    const auto has_it = [&](const auto& push) { return push->rates.contains(number_); };
    if (absl::c_none_of(commitment.pushes, has_it)) return std::nullopt;
    return plan_.spec.local_steps() > 0 ? plan_.spec.outer_rate() : 1;
  }

  // A change points the other way from a gradient.
  double Factor(const Commitment& commitment) const override {
    return -ParameterShardEnd::Factor(commitment);
  }
};

// Names a setting that works on gradients alone, if there is one.
const char* NeedsGradients(const Compression& compression) {
  if (compression.send == Compression::Send::kGradient)
    return "send=gradient, which presets imply,";
  if (compression.participation < 1) return "partial participation";
  if (compression.downlink != Compression::Downlink::kGradient) return "a model downlink";
  if (compression.up.feedback == false) return "an uplink with no error feedback";
  return nullptr;
}

// The shards keep the average, and move it as far at once as `period` steps would.
Optimizer WithEmaOf(const Optimizer& inner, int64_t period, Optimizer outer) {
  if (!inner.ema_decay) return outer;
  outer.ema_decay = std::pow(*inner.ema_decay, period);
  outer.begin_count = inner.begin_count;
  return outer;
}

struct Change : AlgorithmWith<ChangeWorkerEnd, ChangeShardEnd> {
  const char* AskedBy(const Plan& plan) const override {
    if (plan.spec.local_steps() > 0) return "local steps";
    return plan.compression.send == Compression::Send::kChange ? "send=change" : nullptr;
  }

  // An adaptive optimizer does badly on gradients that a biased codec has held back.
  bool Suits(const Plan& plan) const override {
    const auto is_biased = [](const Codec& codec) { return codec.loss() == Codec::Loss::kBiased; };
    return plan.synchronous && NeedsGradients(plan.compression) == nullptr &&
           plan.compression.up.Any(is_biased);
  }

  absl::Status Adapt(Plan& plan) const override {
    Compression& compression = plan.compression;
    if (const char* setting = NeedsGradients(compression))
      return Invalid(setting, " cannot be combined with ", AskedBy(plan));
    GRADWIRE_RETURN_IF_ERROR(RequireSynchrony(plan, "send=change or local steps"));
    compression.send = Compression::Send::kChange;
    plan.terms.workers_optimize = plan.terms.needs_settling = true;
    plan.terms.period = std::max<int64_t>(plan.spec.local_steps(), 1);
    Optimizer outer{Sgd{}};
    if (plan.spec.local_steps() > 0 && plan.spec.outer_momentum() != 0)
      outer = {Nag{plan.spec.outer_momentum()}};
    GRADWIRE_RETURN_IF_ERROR(Annotate("the outer optimizer", outer.Validate()));
    for (Plan::Tensor& tensor : plan.tensors) {
      // The shards cannot tell whose turn a change is from.
      if (tensor.optimizer.ema_decay && plan.spec.takes_turns()) {
        return Invalid(
            "an average of the weights under several optimizers cannot be combined with "
            "send=change or local steps. Say send=gradient");
      }
      tensor.optimizer = WithEmaOf(tensor.optimizer, plan.terms.period, outer);
      Rule& rule = tensor.rule;
      rule.up_feedback = rule.up->loss() != Codec::Loss::kNone;
      rule.down_feedback =
          rule.down->loss() != Codec::Loss::kNone && compression.down.feedback.value_or(true);
    }
    return Algorithm::Adapt(plan);
  }
};

}  // namespace

const Algorithm& ChangeAlgorithm() { return TheOnly<Change>(); }

}  // namespace gradwire
