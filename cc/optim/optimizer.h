#ifndef GRADWIRE_CC_OPTIM_OPTIMIZER_H_
#define GRADWIRE_CC_OPTIM_OPTIMIZER_H_

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cc/optim/catalog.h"  // IWYU pragma: export
#include "cc/optim/formula.h"

namespace gradwire {

// An optimizer: an algorithm, and the settings that all algorithms share. The
// learning rate comes with each step.
struct Optimizer {
  // Returns InvalidArgument, naming the setting, if one is out of range.
  absl::Status Validate() const;

  // The names of the arrays that the algorithm keeps for each parameter.
  std::vector<absl::string_view> State() const;

  // The settings of update number `count`, but for the rate.
  StepSettings AtCount(int64_t count) const;

  // Hands the formula to `use`; see formula.h.
  template <class Use>
  void Formula(Use use) const {
    std::visit([&](const auto& chosen) { chosen.Formula(use); }, algorithm);
  }

  // A std::variant of the structs in cc/optim/formulas.
  AnyFormula algorithm = Sgd{};
  double weight_decay = 0;
  // Multiplies the gradient.
  double rescale = 1;
  // Bounds each element of the gradient to [-clip, clip].
  std::optional<double> clip;
  // The number of updates that count as already done.
  int64_t begin_count = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_OPTIMIZER_H_
