#ifndef GRADWIRE_CC_OPTIM_FORMULAS_LION_H_
#define GRADWIRE_CC_OPTIM_FORMULAS_LION_H_

#include "absl/strings/string_view.h"
#include "cc/optim/formula.h"

namespace gradwire {

// Moves each weight by the rate, against the sign of its momentum (Chen et al., 2023).
struct Lion {
  static constexpr absl::string_view kName = "Lion";

  template <class Visit>
  void Settings(Visit visit) {
    visit("beta1", beta1, CheckDecayRate);
    visit("beta2", beta2, CheckDecayRate);
  }

  template <class Use>
  void Formula(Use use) const {
    use(StateNames("mean"), [*this](const StepSettings& step, const auto& gradient, auto& w,
                                    auto& mean) GRADWIRE_FORMULA {
      const auto g = step.Clip(step.Rescale(gradient));
      w -= step.rate * step.Decay(Sign(beta1 * mean + (1 - beta1) * g), w);
      mean *= beta2;
      mean += (1 - beta2) * g;
    });
  }

  double beta1 = 0.9;
  double beta2 = 0.99;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULAS_LION_H_
