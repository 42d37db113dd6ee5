#include "cc/tensor/norm.h"

#include <c10/core/GradMode.h>

#include <cmath>
#include <cstddef>
#include <set>
#include <vector>

#include "absl/algorithm/container.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/square_sums.h"

namespace gradwire {
namespace {

// Returns a sum for each entry of `tensors`.
absl::StatusOr<std::vector<double>> SumEach(const TensorMap& tensors) {
  return CatchAsStatus([&]() -> absl::StatusOr<std::vector<double>> {
    const c10::NoGradGuard no_grad;
    SquareSums sums;
    for (const auto& [name, tensor] : tensors) {
      if (tensor.defined()) GRADWIRE_RETURN_IF_ERROR(CheckFloating(TensorLabel(name), tensor));
      sums.Add({&tensor, tensor.defined() ? 1U : 0U});
    }
    const absl::Span<const double> result = sums.Run();
    return std::vector<double>(result.begin(), result.end());
  });
}

}  // namespace

absl::StatusOr<double> Norm(const TensorMap& tensors) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<double> sums, SumEach(tensors));
  return std::sqrt(absl::c_accumulate(sums, 0.0));
}

absl::Status CheckMaxNorm(double max_norm) {
  if (max_norm > 0) return absl::OkStatus();
  return Invalid("the norm to clip to must be above 0, but is ", max_norm);
}

absl::StatusOr<double> ClipByNorm(const TensorMap& tensors, double max_norm, ClipScope scope) {
  GRADWIRE_RETURN_IF_ERROR(CheckMaxNorm(max_norm));
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<double> sums, SumEach(tensors));
  size_t next = 0;
  for (const auto& [name, tensor] : tensors) {
    if (!std::isfinite(sums[next++])) return Invalid(TensorLabel(name), " is not finite");
  }
  const double norm = std::sqrt(absl::c_accumulate(sums, 0.0));
  return CatchAsStatus([&]() -> absl::StatusOr<double> {
    const c10::NoGradGuard no_grad;
    std::set<const c10::TensorImpl*> scaled;  // A tensor can have two names.
    const double* sum = sums.data();
    for (const auto& [name, tensor] : tensors) {
      const double own_norm = std::sqrt(*sum++);
      const double factor = ClipFactor(scope == ClipScope::kEachAlone ? own_norm : norm, max_norm);
      if (tensor.defined() && factor < 1 && scaled.insert(tensor.unsafeGetTensorImpl()).second) {
        tensor.mul_(factor);
      }
    }
    return norm;
  });
}

}  // namespace gradwire
