#ifndef GRADWIRE_CC_OPTIM_FORMULAS_LAMB_H_
#define GRADWIRE_CC_OPTIM_FORMULAS_LAMB_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "cc/optim/formula.h"
#include "cc/optim/formulas/torch_adam.h"

namespace gradwire {

// Takes AdamW's direction, and moves each tensor by the rate times its norm (You et al., 2020).
struct Lamb {
  static constexpr absl::string_view kName = "Lamb";
  static constexpr bool kIsWhole = true;

  template <class Visit>
  void Settings(Visit visit) {
    visit("beta1", beta1, CheckDecayRate);
    visit("beta2", beta2, CheckDecayRate);
    visit("epsilon", epsilon, CheckNotNegative);
  }

  void Correct(int64_t count, StepSettings& step) const {
    TorchAdam{beta1, beta2, epsilon}.Correct(count, step);
  }

  template <class Use>
  void Formula(Use use) const {
    use(StateNames("mean", "variance"),
        [*this](const StepSettings& step, const auto& gradient, auto& direction, auto& mean,
                auto& variance) GRADWIRE_FORMULA {
          const auto g = step.Clip(step.Rescale(gradient));
          mean *= beta1;
          mean += (1 - beta1) * g;
          variance *= beta2;
          variance += (1 - beta2) * g * g;
          direction *= step.weight_decay.value_or(0);
          direction += step.correction * mean / (Sqrt(variance) + step.epsilon_scale * epsilon);
        });
  }

  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-6;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULAS_LAMB_H_
