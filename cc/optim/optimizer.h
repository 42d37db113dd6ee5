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

  // That of the algorithm.
  absl::string_view Name() const;

  // The names of the arrays that the algorithm keeps for each parameter.
  std::vector<absl::string_view> State() const;

  // The settings of update number `count`, but for the rate.
  StepSettings AtCount(int64_t count) const;

  // Whether an element's update depends on the rest of its tensor.
  bool IsWhole() const;
  // Whether its state is Adam's two moments, which can be kept in fewer bits.
  bool IsAdam() const;

  // The numbers that it keeps for a row of this width, if it updates by rows.
  size_t RowStateWidth(size_t width) const { return rowwise ? 1 : State().size() * width; }

  // Returns InvalidArgument if it cannot update by rows.
  absl::Status CheckTakesRows() const;

  // How far update number `count` moves the average towards the weights.
  double EmaRate(int64_t count) const {
    return count - 1 <= begin_count ? 1 : 1 - ema_decay.value_or(1);
  }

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
  // Keeps each of Adam's moments in 32, 16 or 8 bits. Muon passes it on to its AdamW.
  int moment_bits = 32;
  // Keeps an exponential moving average of the weights, of which each step leaves this share.
  std::optional<double> ema_decay;
  // Updates only those rows of an embedding that a step has touched, and their state. A table is
  // always updated so. Neither has small moments or an average.
  bool sparse_rows = false;
  // The same for Adagrad, which then keeps one sum for each such row, of the means of its squares.
  bool rowwise = false;
};

// Beside those of Optimizer::State, a parameter may have the float32 copy of a narrower weight, and
// the average of its weights.
inline constexpr const char* kMasterState = "master";
inline constexpr const char* kEmaState = "ema";

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_OPTIMIZER_H_
