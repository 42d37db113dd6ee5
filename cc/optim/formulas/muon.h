#ifndef GRADWIRE_CC_OPTIM_FORMULAS_MUON_H_
#define GRADWIRE_CC_OPTIM_FORMULAS_MUON_H_

#include "absl/strings/string_view.h"
#include "cc/optim/formula.h"

namespace gradwire {

// Moves a matrix along its momentum, made nearly orthogonal (Jordan et al., 2024). It trains the
// hidden matrices and convolutions, and leaves a model's other parameters to TorchAdamW.
struct Muon {
  static constexpr absl::string_view kName = "Muon";
  static constexpr bool kIsWhole = true;

  template <class Visit>
  void Settings(Visit visit) {
    visit("momentum", momentum, CheckDecayRate);
    visit("nesterov", nesterov);
    visit("match_adam", match_adam);
    visit("adam_rate_scale", adam_rate_scale, CheckNotNegative);
  }

  template <class Use>
  void Formula(Use use) const {
    use(StateNames("velocity"), [*this](const StepSettings& step, const auto& gradient,
                                        auto& direction, auto& velocity) GRADWIRE_FORMULA {
      const auto g = step.Clip(step.Rescale(gradient));
      velocity *= momentum;
      velocity += (1 - momentum) * g;
      direction *= 0;
      direction += nesterov ? (1 - momentum) * g + momentum * velocity : velocity;
    });
  }

  double momentum = 0.95;
  bool nesterov = true;
  // Makes a step about as large as AdamW's, so that a rate which suits that will do.
  bool match_adam = false;
  // Multiplies the rate of the parameters that are left to AdamW.
  double adam_rate_scale = 1;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULAS_MUON_H_
