// Each worker runs the optimizer itself, and sends how far its weights have moved: after every step
// or, with local steps (DiLoCo; Douillard et al., 2023), after so many. The shards apply the mean
// of those changes through an outer optimizer.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "absl/algorithm/container.h"
#include "cc/algorithm/algorithm.h"
#include "cc/algorithm/catalog.h"
#include "cc/algorithm/change_ends.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codec.h"
#include "cc/codec/compression.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/pace.h"

namespace gradwire {
namespace {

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

// Gives each parameter, from the largest down, to the fragment that is smallest so far.
void CutIntoFragments(Plan& plan) {
  std::vector<Plan::Tensor*> tensors;
  for (Plan::Tensor& each : plan.tensors) {
    if (each.is_parameter()) tensors.push_back(&each);
  }
  absl::c_stable_sort(tensors, [](const auto* a, const auto* b) { return a->size > b->size; });
  std::vector<size_t> sizes(std::min<size_t>(plan.terms.fragments, tensors.size()));
  for (Plan::Tensor* each : tensors) {
    const auto smallest = absl::c_min_element(sizes);
    each->rule.fragment = smallest - sizes.begin();
    if (each->role == proto::JobSpec::Tensor::TRAINED) *smallest += each->size;
  }
}

absl::Status Schedule(Plan& plan) {
  const Compression& compression = plan.compression;
  Terms& terms = plan.terms;
  terms.period = std::max<int64_t>(plan.spec.local_steps(), 1);
  if (plan.spec.local_steps() == 0) return absl::OkStatus();
  terms.fragments = compression.fragments;
  terms.delay = compression.delay;
  terms.alone = compression.alone;
  if (terms.period % terms.fragments != 0)
    return Invalid(terms.fragments, " fragments do not divide the ", terms.period, " local steps");
  if (terms.delay > terms.stride()) {
    return Invalid("a delay of ", terms.delay, " steps is longer than the ", terms.stride(),
                   " from one exchange to the next. Take more local steps, or fewer fragments");
  }
  if (compression.average_from && (terms.delay > 0 || terms.fragments > 1 || terms.alone > 0))
    return Invalid("averaging cannot be combined with fragments or a delay, or with alone=");
  CutIntoFragments(plan);
  return absl::OkStatus();
}

// An outer optimizer of the program's own has a rate of its own, and a sum needs no making up for.
// Optimizers that take turns would each get the pace of another.
bool Paces(const Plan& plan) {
  const proto::JobSpec& spec = plan.spec;
  return plan.compression.pace && spec.workers() > 1 && !spec.sum_over_workers() &&
         !spec.takes_turns() && spec.local_steps() == plan.compression.every &&
         absl::c_any_of(plan.tensors, [](const auto& each) { return TakesPace(each.optimizer); });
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
    plan.terms.paces = Paces(plan);
    GRADWIRE_RETURN_IF_ERROR(Schedule(plan));
    if (compression.average_from && compression.last->loss() != Codec::Loss::kNone)
      return Invalid("averaging cannot be combined with a codec for the last exchange");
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
