#include "cc/algorithm/algorithm.h"

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/compression.h"

namespace gradwire {

absl::Status Algorithm::Adapt(Plan& plan) const {
  Compression& compression = plan.compression;
  if (!compression.down.IsExact()) {
    GRADWIRE_RETURN_IF_ERROR(
        RequireSynchrony(plan, "a compressed downlink. Give the codec as up=CODEC"));
  }
  if (compression.up.Any([](const Codec& codec) { return codec.rank() > 0; })) {
    GRADWIRE_RETURN_IF_ERROR(RequireSynchrony(plan, "lowrank"));
    if (compression.downlink != Compression::Downlink::kGradient)
      return Invalid("lowrank cannot be combined with a model downlink");
  }
  if (!plan.terms.workers_optimize && compression.last->loss() != Codec::Loss::kNone)
    return Invalid("a codec for the last exchange needs send=change or local steps");
  if (plan.spec.local_steps() == 0 && (compression.fragments > 1 || compression.delay > 0))
    return Invalid("fragments and a delay need local steps. Add every=STEPS");
  if (plan.spec.local_steps() == 0 && compression.alone > 0)
    return Invalid("alone= needs local steps. Add every=STEPS");
  if (compression.participation < 1)
    GRADWIRE_RETURN_IF_ERROR(RequireSynchrony(plan, "partial participation"));
  if (compression.average_from) GRADWIRE_RETURN_IF_ERROR(RequireSynchrony(plan, "averaging"));
  plan.terms.shards_measure = plan.synchronous && compression.up.IsExact() &&
                              compression.participation == 1 && AskedBy(plan) == nullptr;
  plan.terms.needs_settling |=
      !plan.synchronous || !compression.down.IsExact() || compression.average_from;
  plan.terms.restarts_with_view |= compression.downlink != Compression::Downlink::kGradient;
  compression.send = compression.send.value_or(Compression::Send::kGradient);
  return compression.Validate();
}

absl::Status RequireSynchrony(const Plan& plan, absl::string_view setting) {
  if (plan.synchronous) return absl::OkStatus();
  return Invalid("staleness above 0 cannot be combined with ", setting);
}

}  // namespace gradwire
