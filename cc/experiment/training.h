#ifndef GRADWIRE_CC_EXPERIMENT_TRAINING_H_
#define GRADWIRE_CC_EXPERIMENT_TRAINING_H_

#include <array>
#include <cmath>
#include <cstdint>

#include "absl/strings/string_view.h"

namespace gradwire {

// How the rate falls with the round k, from 1: not at all, as 1 / sqrt(k), or as 1 / k.
enum class StepRule : uint8_t { kConstant, kSqrt, kInverse };
inline constexpr std::array<absl::string_view, 3> kStepRuleNames = {"constant", "sqrt", "inverse"};

// How workers run SGD on a problem.
struct Training {
  double RateAt(int64_t round, double smoothness) const {
    const double first = rate_over_smoothness ? rate / smoothness : rate;
    const auto k = static_cast<double>(round);
    if (step_rule == StepRule::kConstant) return first;
    return first / (step_rule == StepRule::kSqrt ? std::sqrt(k) : k);
  }

  int64_t rounds = 3800;
  // Each worker draws so many of its points in a round, with replacement.
  int64_t batch = 1;
  // Each uses all of its points instead.
  bool full_gradient = false;
  double rate = 1;
  // Whether the rate is in units of 1 / L.
  bool rate_over_smoothness = true;
  StepRule step_rule = StepRule::kSqrt;
  double momentum = 0;
  // The type of the weights, and so of exact messages. Otherwise it is float32.
  bool float64 = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_TRAINING_H_
