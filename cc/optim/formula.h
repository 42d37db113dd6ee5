#ifndef GRADWIRE_CC_OPTIM_FORMULA_H_
#define GRADWIRE_CC_OPTIM_FORMULA_H_

// What an optimizer's formula is written with.
//
// An algorithm is a header in cc/optim/formulas, which the build finds by itself. It defines a
// struct of its settings, named as the file is but in CamelCase, with a name and two functions:
//
//   static constexpr absl::string_view kName;
//   template <class Visit> void Settings(Visit visit);
//   template <class Use> void Formula(int64_t count, Use use) const;
//
// Settings calls `visit(name, field, checks...)` for each field, a double or a bool, by its name in
// optimizer.proto. There the algorithm is kName in snake case. A check is a function like
// CheckDecayRate, below.
//
// Formula calls `use(StateNames(...), update)` once, for update number `count`.
// `update(step, gradient, weight, state...)` changes the weight and the state in
// place. It is generic over its values, and so serves both for SIMD vectors and
// for lists of ATen tensors. Values have + - * / with each other, `scalar *
// value`, `value + scalar`, += and -= of a value, *= of a scalar, Sqrt, AtLeast
// and AtMost.

#include <array>
#include <optional>

#include "absl/base/optimization.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cc/optim/tensor_batch.h"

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
  // Each is unset where it would change nothing.
  std::optional<double> rescale;
  std::optional<double> clip;
  std::optional<double> weight_decay;
};

// Names the arrays that an algorithm keeps for each parameter. They start at 0.
template <class... Names>
constexpr std::array<absl::string_view, sizeof...(Names)> StateNames(Names... names) {
  return {names...};
}

// Each returns InvalidArgument, naming `setting`, unless `value` is in range.
absl::Status CheckFinite(absl::string_view setting, double value);
absl::Status CheckNotNegative(absl::string_view setting, double value);
absl::Status CheckDecayRate(absl::string_view setting, double value);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULA_H_
