#include "cc/optim/optimizer.h"

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

template <class Algorithm>
auto Correct(const Algorithm* algorithm, int64_t count, StepSettings& step)
    -> decltype(algorithm->Correct(count, step)) {
  algorithm->Correct(count, step);
}
void Correct(const void* /*algorithm*/, int64_t /*count*/, StepSettings& /*step*/) {}

template <class Algorithm>
auto SaysWhole(const Algorithm* /*algorithm*/) -> decltype(bool{Algorithm::kIsWhole}) {
  return Algorithm::kIsWhole;
}
bool SaysWhole(const void* /*algorithm*/) { return false; }

}  // namespace

StepSettings Optimizer::AtCount(int64_t count) const {
  StepSettings step{0,    1,
                    1,    rescale == 1 ? std::nullopt : std::optional(rescale),
                    clip, weight_decay == 0 ? std::nullopt : std::optional(weight_decay)};
  std::visit([&](const auto& chosen) { Correct(&chosen, count, step); }, algorithm);
  return step;
}

bool Optimizer::IsWhole() const {
  return std::visit([](const auto& chosen) { return SaysWhole(&chosen); }, algorithm);
}

bool Optimizer::IsAdam() const {
  return std::visit([](auto chosen) { return kIsAdam<decltype(chosen)>; }, algorithm);
}

absl::Status Optimizer::CheckTakesRows() const {
  if (!IsWhole()) return absl::OkStatus();
  return Invalid(Name(),
                 " needs a whole tensor, and cannot update single rows. Give it a group "
                 "with another optimizer");
}

absl::string_view Optimizer::Name() const {
  return std::visit([](auto chosen) { return decltype(chosen)::kName; }, algorithm);
}

absl::Status Optimizer::Validate() const {
  GRADWIRE_RETURN_IF_ERROR(CheckFinite("the weight decay", weight_decay));
  GRADWIRE_RETURN_IF_ERROR(CheckFinite("the gradient's rescaling", rescale));
  if (clip && !(*clip >= 0))
    return Invalid("the clipping bound must be at least 0, but is ", *clip);
  if (begin_count < 0) return Invalid("the first count must be at least 0, but is ", begin_count);
  if (ema_decay) GRADWIRE_RETURN_IF_ERROR(CheckDecayRate("the average's decay", *ema_decay));
  if (moment_bits != 32 && moment_bits != 16 && moment_bits != 8)
    return Invalid("a moment must have 32, 16 or 8 bits, but has ", moment_bits);
  if (moment_bits != 32 && !IsAdam() && !std::holds_alternative<Muon>(algorithm))
    return Invalid("moments of ", moment_bits, " bits are for Adam and AdamW, and not ", Name());
  if (rowwise && !std::holds_alternative<Adagrad>(algorithm))
    return Invalid("one sum for each row is for Adagrad, and not ", Name());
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
