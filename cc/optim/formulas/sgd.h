#ifndef GRADWIRE_CC_OPTIM_FORMULAS_SGD_H_
#define GRADWIRE_CC_OPTIM_FORMULAS_SGD_H_

#include "absl/strings/string_view.h"
#include "cc/optim/formula.h"

namespace gradwire {

// Stochastic gradient descent. As in DJL, and unlike torch::optim, the rate is
// applied before the momentum.
struct Sgd {
  static constexpr absl::string_view kName = "Sgd";

  template <class Visit>
  void Settings(Visit visit) {
    visit("momentum", momentum, CheckNotNegative);
  }

  template <class Use>
  void Formula(Use use) const {
    if (momentum == 0) {
      return use(StateNames(),
                 [](const StepSettings& step, const auto& gradient, auto& w)
                     GRADWIRE_FORMULA { w -= step.rate * step.Prepare(gradient, w); });
    }
    use(StateNames("velocity"), [*this](const StepSettings& step, const auto& gradient, auto& w,
                                        auto& velocity) GRADWIRE_FORMULA {
      velocity *= momentum;
      velocity += step.rate * step.Prepare(gradient, w);
      w -= velocity;
    });
  }

  double momentum = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULAS_SGD_H_
