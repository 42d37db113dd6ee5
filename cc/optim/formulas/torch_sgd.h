#ifndef GRADWIRE_CC_OPTIM_FORMULAS_TORCH_SGD_H_
#define GRADWIRE_CC_OPTIM_FORMULAS_TORCH_SGD_H_

#include "absl/strings/string_view.h"
#include "cc/optim/formula.h"
#include "cc/optim/formulas/sgd.h"

namespace gradwire {

// torch.optim.SGD. Unlike DJL's, it applies the rate after the momentum.
struct TorchSgd {
  static constexpr absl::string_view kName = "TorchSgd";

  template <class Visit>
  void Settings(Visit visit) {
    visit("momentum", momentum, CheckNotNegative);
    visit("nesterov", nesterov);
  }

  template <class Use>
  void Formula(Use use) const {
    if (momentum == 0) return Sgd{}.Formula(use);
    use(StateNames("velocity"), [*this](const StepSettings& step, const auto& gradient, auto& w,
                                        auto& velocity) GRADWIRE_FORMULA {
      const auto g = step.Prepare(gradient, w);
      velocity *= momentum;
      velocity += g;
      w -= nesterov ? step.rate * (g + momentum * velocity) : step.rate * velocity;
    });
  }

  double momentum = 0;
  bool nesterov = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULAS_TORCH_SGD_H_
