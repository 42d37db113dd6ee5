#include "cc/worker/loss_scale.h"

#include <algorithm>

#include "cc/base/errors.h"

namespace gradwire {
namespace {

constexpr double kLargest = 1 << 24;

bool IsInRange(double factor) { return factor >= 1 && factor <= kLargest; }

}  // namespace

absl::Status CheckLossScaling(const LossScaling& scaling) {
  if (!IsInRange(scaling.initial))
    return Invalid("the first scale of the loss must be from 1 to 2^24, but is ", scaling.initial);
  if (scaling.growth_interval < 1)
    return Invalid("the steps before the loss's scale grows must be at least 1");
  return absl::OkStatus();
}

proto::LossScale StartingScale(const LossScaling& scaling, const proto::LossScale& saved) {
  if (IsInRange(saved.factor())) return saved;
  proto::LossScale first;
  first.set_factor(scaling.initial);
  return first;
}

proto::LossScale AfterApplied(const LossScaling& scaling, proto::LossScale scale) {
  const bool grows = scale.steps() >= scaling.growth_interval - 1;
  scale.set_steps(grows ? 0 : scale.steps() + 1);
  if (grows) scale.set_factor(std::min(2 * scale.factor(), kLargest));
  return scale;
}

proto::LossScale AfterOverflow(proto::LossScale scale) {
  scale.set_factor(std::max(scale.factor() / 2, 1.0));
  scale.set_steps(0);
  return scale;
}

}  // namespace gradwire
