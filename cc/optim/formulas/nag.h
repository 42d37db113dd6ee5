#ifndef GRADWIRE_CC_OPTIM_FORMULAS_NAG_H_
#define GRADWIRE_CC_OPTIM_FORMULAS_NAG_H_

#include "absl/strings/string_view.h"
#include "cc/optim/formula.h"

namespace gradwire {

// Nesterov's accelerated gradient.
struct Nag {
  static constexpr absl::string_view kName = "Nag";

  template <class Visit>
  void Settings(Visit visit) {
    visit("momentum", momentum, CheckNotNegative);
  }

  template <class Use>
  void Formula(Use use) const {
    use(StateNames("velocity"), [*this](const StepSettings& step, const auto& gradient, auto& w,
                                        auto& velocity) GRADWIRE_FORMULA {
      const auto descent = step.rate * step.Prepare(gradient, w);
      velocity *= momentum;
      velocity -= descent;
      w += momentum * velocity - descent;
    });
  }

  double momentum = 0.9;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULAS_NAG_H_
