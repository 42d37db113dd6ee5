#ifndef GRADWIRE_CC_OPTIM_FORMULA_H_
#define GRADWIRE_CC_OPTIM_FORMULA_H_

// What an optimizer's formula is written with.
//
// An algorithm is a header in cc/optim/formulas, which the build finds by itself. It defines a
// struct of its settings, named as the file is but in CamelCase, with a name and two functions:
//
//   static constexpr absl::string_view kName;
//   template <class Visit> void Settings(Visit visit);
//   template <class Use> void Formula(Use use) const;
//
// Settings calls `visit(name, field, checks...)` for each field, a double or a bool, by its name in
// optimizer.proto. There the algorithm is kName in snake case. A check is a function like
// CheckDecayRate, below.
//
// Formula calls `use(StateNames(...), update)` once. `update(step, gradient, weight, state...)`
// changes the weight and the state in place. It is generic over its values, and so serves for SIMD
// vectors, for lists of ATen tensors and for a GPU's registers. Values have + - * / with each
// other, `scalar * value`, `value + scalar`, += and -= of a value, *= of a scalar, Sqrt, Sign,
// AtLeast and AtMost.
//
// Formula runs on the GPU too, where there is no library to call. An algorithm that depends on the
// number of the update has one more function, which sets what `step` then brings:
//
//   void Correct(int64_t count, StepSettings& step) const;
//
// One that needs a whole tensor, as for its norm, says `static constexpr bool kIsWhole = true`. Its
// update is given a copy of the weight, and makes a direction of that. Its overload of Change, in
// whole_tensors.cc, says how far the weight then moves.

#include <array>
#include <cstddef>
#include <optional>

#include "absl/base/optimization.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"

// Marks every function that takes a formula's values. It is thereby compiled
// inside the SIMD loop, for that loop's instruction set.
#define GRADWIRE_FORMULA __attribute__((always_inline))

namespace gradwire {

// The settings that every algorithm shares, for one parameter in one step.
struct StepSettings {
  template <class Value>
  GRADWIRE_FORMULA Value Rescale(const Value& gradient) const {
    return ABSL_PREDICT_FALSE(rescale) ? *rescale * gradient : gradient;
  }

  template <class Value>
  GRADWIRE_FORMULA Value Clip(const Value& gradient) const {
    return ABSL_PREDICT_FALSE(clip) ? AtLeast(AtMost(gradient, *clip), -*clip) : gradient;
  }

  template <class Value>
  GRADWIRE_FORMULA Value Decay(const Value& gradient, const Value& weight) const {
    return ABSL_PREDICT_FALSE(weight_decay) ? gradient + *weight_decay * weight : gradient;
  }

  // All three, in the order that most algorithms use.
  template <class Value>
  GRADWIRE_FORMULA Value Prepare(const Value& gradient, const Value& weight) const {
    return Decay(Clip(Rescale(gradient)), weight);
  }

  double rate;
  // For the bias of Adam's moments: what its step and its epsilon are multiplied by.
  double correction;
  double epsilon_scale;
  // Each is unset where it would change nothing.
  std::optional<double> rescale;
  std::optional<double> clip;
  std::optional<double> weight_decay;
};

// Names the arrays that an algorithm keeps for each parameter. They start at 0.
template <size_t... kSizes>
// NOLINTNEXTLINE(modernize-avoid-c-arrays): a GPU has no strlen.
constexpr auto StateNames(const char (&... names)[kSizes]) {
  return std::array<absl::string_view, sizeof...(kSizes)>{absl::string_view(names, kSizes - 1)...};
}

// Each returns InvalidArgument, naming `setting`, unless `value` is in range.
absl::Status CheckFinite(absl::string_view setting, double value);
absl::Status CheckNotNegative(absl::string_view setting, double value);
absl::Status CheckDecayRate(absl::string_view setting, double value);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULA_H_
