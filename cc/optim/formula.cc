#include "cc/optim/formula.h"

#include <cmath>

#include "cc/base/errors.h"

namespace gradwire {

absl::Status CheckFinite(absl::string_view setting, double value) {
  if (std::isfinite(value)) return absl::OkStatus();
  return Invalid(setting, " must be finite, but is ", value);
}

absl::Status CheckNotNegative(absl::string_view setting, double value) {
  if (std::isfinite(value) && value >= 0) return absl::OkStatus();
  return Invalid(setting, " must be finite and at least 0, but is ", value);
}

absl::Status CheckDecayRate(absl::string_view setting, double value) {
  if (value >= 0 && value < 1) return absl::OkStatus();
  return Invalid(setting, " must be at least 0 and below 1, but is ", value);
}

}  // namespace gradwire
