#include "cc/tensor/averager.h"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <cmath>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/kinds.h"

namespace gradwire {

absl::Status Averager::Add(absl::string_view worker, const TensorMap& gradients, double weight) {
  return Annotate(absl::StrCat("worker \"", worker, "\""), CatchAsStatus([&] {
                    const c10::NoGradGuard no_grad;
                    GRADWIRE_RETURN_IF_ERROR(Check(gradients, weight));
                    for (const auto& [name, gradient] : gradients) {
                      at::Tensor& sum = sums_[name];
                      if (!started_) {
                        sum = at::zeros(gradient.sizes(),
                                        at::TensorOptions(at::kDouble).device(gradient.device()));
                        types_[name] = gradient.scalar_type();
                      }
                      sum.add_(gradient.to(sum.device(), at::kDouble), weight);
                    }
                    started_ = true;
                    total_weight_ += weight;
                    return absl::OkStatus();
                  }));
}

absl::StatusOr<TensorMap> Averager::Mean() const {
  if (total_weight_ == 0)
    return absl::FailedPreconditionError("no gradients with a weight above 0 have been added");
  return CatchAsStatus([&]() -> absl::StatusOr<TensorMap> {
    TensorMap means;
    for (const auto& [name, sum] : sums_) means[name] = sum.div(total_weight_).to(types_.at(name));
    return means;
  });
}

absl::Status Averager::Check(const TensorMap& gradients, double weight) const {
  if (!std::isfinite(weight) || weight < 0)
    return Invalid("the weight must be finite and at least 0, but is ", weight);
  for (const auto& [name, sum] : sums_) {
    if (gradients.count(name) == 0) return Invalid(TensorLabel(name), " is missing");
  }
  for (const auto& [name, gradient] : gradients) {
    const std::string called = TensorLabel(name);
    GRADWIRE_RETURN_IF_ERROR(CheckFloating(called, gradient));
    if (started_) {
      const auto sum = sums_.find(name);
      if (sum == sums_.end())
        return Invalid(called, " is extra: the first worker has no such name");
      if (gradient.sizes() != sum->second.sizes() || gradient.scalar_type() != types_.at(name)) {
        return Invalid(called, " is ", Describe(gradient), ", but the first worker's is ",
                       TypeName(types_.at(name)), " ", ShapeName(sum->second.sizes()));
      }
    }
    if (!IsFinite(gradient)) return Invalid(called, " holds a NaN or an infinity");
  }
  return absl::OkStatus();
}

}  // namespace gradwire
