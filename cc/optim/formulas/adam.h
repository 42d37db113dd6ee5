#ifndef GRADWIRE_CC_OPTIM_FORMULAS_ADAM_H_
#define GRADWIRE_CC_OPTIM_FORMULAS_ADAM_H_

#include <cmath>
#include <cstdint>

#include "absl/strings/string_view.h"
#include "cc/optim/formula.h"

namespace gradwire {

// Adam, with weight decay added to the gradient or, if `kDecoupled`, taken from the weight
// directly. DJL adds epsilon before the bias correction, and PyTorch after it.
template <bool kDecoupled, bool kLikeTorch = false>
struct BasicAdam {
  static constexpr absl::string_view kDjlName = kDecoupled ? "AdamW" : "Adam";
  static constexpr absl::string_view kTorchName = kDecoupled ? "TorchAdamW" : "TorchAdam";
  static constexpr absl::string_view kName = kLikeTorch ? kTorchName : kDjlName;

  template <class Visit>
  void Settings(Visit visit) {
    visit("beta1", beta1, CheckDecayRate);
    visit("beta2", beta2, CheckDecayRate);
    visit("epsilon", epsilon, CheckNotNegative);
  }

  void Correct(int64_t count, StepSettings& step) const {
    const auto t = static_cast<double>(count);
    const double root = std::sqrt(1 - std::pow(beta2, t));
    step.correction = root / (1 - std::pow(beta1, t));
    if (kLikeTorch) step.epsilon_scale = root;
  }

  template <class Use>
  void Formula(Use use) const {
    use(StateNames("mean", "variance"),
        [*this](const StepSettings& step, const auto& gradient, auto& w, auto& mean,
                auto& variance) GRADWIRE_FORMULA {
          const auto g = kDecoupled ? step.Clip(step.Rescale(gradient)) : step.Prepare(gradient, w);
          if (kDecoupled && step.weight_decay) w -= step.rate * *step.weight_decay * w;
          mean *= beta1;
          mean += (1 - beta1) * g;
          variance *= beta2;
          variance += (1 - beta2) * g * g;
          w -= step.rate * step.correction * mean / (Sqrt(variance) + step.epsilon_scale * epsilon);
        });
  }

  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

template <class Algorithm>
inline constexpr bool kIsAdam = false;
template <bool kDecoupled, bool kLikeTorch>
inline constexpr bool kIsAdam<BasicAdam<kDecoupled, kLikeTorch>> = true;

using Adam = BasicAdam<false>;

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULAS_ADAM_H_
