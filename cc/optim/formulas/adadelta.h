#ifndef GRADWIRE_CC_OPTIM_FORMULAS_ADADELTA_H_
#define GRADWIRE_CC_OPTIM_FORMULAS_ADADELTA_H_

#include "absl/strings/string_view.h"
#include "cc/optim/formula.h"

namespace gradwire {

// Scales the gradient by the ratio of past changes to past gradients. It ignores
// the learning rate.
struct Adadelta {
  static constexpr absl::string_view kName = "Adadelta";

  template <class Visit>
  void Settings(Visit visit) {
    visit("rho", rho, CheckDecayRate);
    visit("epsilon", epsilon, CheckNotNegative);
  }

  template <class Use>
  void Formula(Use use) const {
    use(StateNames("square", "change_square"),
        [*this](const StepSettings& step, const auto& gradient, auto& w, auto& square,
                auto& change_square) GRADWIRE_FORMULA {
          const auto g = step.Prepare(gradient, w);
          square *= rho;
          square += (1 - rho) * g * g;
          const auto change = Sqrt(change_square + epsilon) / Sqrt(square + epsilon) * g;
          change_square *= rho;
          change_square += (1 - rho) * change * change;
          w -= change;
        });
  }

  double rho = 0.9;
  double epsilon = 1e-8;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULAS_ADADELTA_H_
