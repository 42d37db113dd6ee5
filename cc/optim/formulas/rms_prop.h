#ifndef GRADWIRE_CC_OPTIM_FORMULAS_RMS_PROP_H_
#define GRADWIRE_CC_OPTIM_FORMULAS_RMS_PROP_H_

#include "absl/strings/string_view.h"
#include "cc/optim/formula.h"

namespace gradwire {

// Divides the gradient by its running root mean square or, if `centered`, by its
// running deviation, with momentum. Clipping comes after weight decay here.
struct RmsProp {
  static constexpr absl::string_view kName = "RmsProp";

  template <class Visit>
  void Settings(Visit visit) {
    visit("rho", rho, CheckDecayRate);
    visit("momentum", momentum, CheckNotNegative);
    visit("epsilon", epsilon, CheckNotNegative);
    visit("centered", centered);
  }

  template <class Use>
  void Formula(Use use) const {
    const auto track = [*this](const StepSettings& step, const auto& gradient, const auto& w,
                               auto& square) GRADWIRE_FORMULA {
      auto g = step.Clip(step.Decay(step.Rescale(gradient), w));
      square *= rho;
      square += (1 - rho) * g * g;
      return g;
    };
    if (!centered) {
      return use(StateNames("square"),
                 [*this, track](const StepSettings& step, const auto& gradient, auto& w,
                                auto& square) GRADWIRE_FORMULA {
                   const auto g = track(step, gradient, w, square);
                   w -= step.rate * g / Sqrt(square + epsilon);
                 });
    }
    use(StateNames("square", "mean", "velocity"),
        [*this, track](const StepSettings& step, const auto& gradient, auto& w, auto& square,
                       auto& mean, auto& velocity) GRADWIRE_FORMULA {
          const auto g = track(step, gradient, w, square);
          mean *= rho;
          mean += (1 - rho) * g;
          velocity *= momentum;
          // Under a steady gradient, rounding takes the variance below zero.
          velocity -= step.rate * g / Sqrt(AtLeast(square - mean * mean, 0) + epsilon);
          w += velocity;
        });
  }

  double rho = 0.9;
  double momentum = 0.9;
  double epsilon = 1e-8;
  bool centered = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULAS_RMS_PROP_H_
