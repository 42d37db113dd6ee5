
#include "cc/local/device_check.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "cc/tensor/norm.h"

namespace gradwire {

DeviceCheck::DeviceCheck(const Terms& terms, Resident& held_limits) {
  std::vector<at::Tensor> parts;
  const auto gather = [&](const std::vector<SquareSums::Started>& started) {
    for (const auto& [sums, positions] : started) {
      parts.push_back(sums.to(terms.device, at::kDouble, /*non_blocking=*/true));
      positions_.insert(positions_.end(), positions.begin(), positions.end());
    }
  };
  gather(terms.gradients);
  if (parts.empty())
    parts.push_back(at::zeros({0}, at::TensorOptions(at::kDouble).device(terms.device)));
  const at::Tensor square_norm =
      (parts.size() == 1 ? parts[0] : at::cat(parts)).sum().mul_(terms.rescale * terms.rescale);
  gather(terms.buffers);
  parts.push_back(square_norm.view(1));
  for (const size_t position : positions_) limits_.push_back(terms.limits[position]);
  limits_.push_back(std::numeric_limits<double>::max());

  const at::Tensor sums = at::cat(parts);
  fetched_ = PinnedEmpty(sums.sizes(), at::kDouble, terms.device);
  StartFetching(sums, fetched_, arrived_);
  const at::Tensor limits = held_limits.Hold(BytesOf(limits_), terms.device).view(at::kDouble);
  gate_.skip = sums.le(limits).all().logical_not_().to(at::kFloat);
  if (terms.max_norm)
    gate_.factor =
        square_norm.sqrt().add_(kClipEpsilon).reciprocal_().mul_(*terms.max_norm).clamp_max_(1);
}

DeviceCheck::Outcome DeviceCheck::Await() const {
  arrived_.Wait();
  const auto* sums = fetched_.const_data_ptr<double>();
  const size_t count = positions_.size();
  Outcome outcome{std::sqrt(sums[count])};
  for (size_t i = 0; i < count; ++i) {
    if (!(sums[i] <= limits_[i]))
      outcome.refused = std::min(outcome.refused.value_or(SIZE_MAX), positions_[i]);
  }
  // Only the total is too large.
  if (!outcome.refused && !std::isfinite(sums[count])) outcome.refused = positions_[0];
  return outcome;
}

}  // namespace gradwire
