#ifndef GRADWIRE_CC_OPTIM_FORMULAS_ADAGRAD_H_
#define GRADWIRE_CC_OPTIM_FORMULAS_ADAGRAD_H_

#include "absl/strings/string_view.h"
#include "cc/optim/formula.h"

namespace gradwire {

// Divides the gradient by the root of the sum of all its squares so far.
struct Adagrad {
  static constexpr absl::string_view kName = "Adagrad";

  template <class Visit>
  void Settings(Visit visit) {
    visit("epsilon", epsilon, CheckNotNegative);
  }

  template <class Use>
  void Formula(Use use) const {
    use(StateNames("history"), [*this](const StepSettings& step, const auto& gradient, auto& w,
                                       auto& history) GRADWIRE_FORMULA {
      const auto g = step.Prepare(gradient, w);
      history += g * g;
      w -= step.rate * g / Sqrt(history + epsilon);
    });
  }

  double epsilon = 1e-8;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULAS_ADAGRAD_H_
