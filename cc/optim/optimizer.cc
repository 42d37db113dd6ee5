#include "cc/optim/optimizer.h"

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

template <class Algorithm>
auto CorrectionOf(const Algorithm* algorithm, int64_t count)
    -> decltype(algorithm->Correction(count)) {
  return algorithm->Correction(count);
}

double CorrectionOf(const void* /*algorithm*/, int64_t /*count*/) { return 1; }

}  // namespace

StepSettings Optimizer::AtCount(int64_t count) const {
  return {0,
          std::visit([&](const auto& chosen) { return CorrectionOf(&chosen, count); }, algorithm),
          rescale == 1 ? std::nullopt : std::optional(rescale), clip,
          weight_decay == 0 ? std::nullopt : std::optional(weight_decay)};
}

absl::Status Optimizer::Validate() const {
  GRADWIRE_RETURN_IF_ERROR(CheckFinite("the weight decay", weight_decay));
  GRADWIRE_RETURN_IF_ERROR(CheckFinite("the gradient's rescaling", rescale));
  if (clip && !(*clip >= 0))
    return Invalid("the clipping bound must be at least 0, but is ", *clip);
  if (begin_count < 0) return Invalid("the first count must be at least 0, but is ", begin_count);
  const auto check_settings = [](auto chosen) {
    absl::Status status;
    chosen.Settings([&](const auto& name, const auto& value, auto... checks) {
      (status.Update(checks(name, value)), ...);
    });
    return Annotate(chosen.kName, status);
  };
  return std::visit(check_settings, algorithm);
}

std::vector<absl::string_view> Optimizer::State() const {
  std::vector<absl::string_view> state;
  Formula([&](const auto& names, const auto& /*update*/) {
    for (const absl::string_view name : names) state.push_back(name);
  });
  return state;
}

}  // namespace gradwire
