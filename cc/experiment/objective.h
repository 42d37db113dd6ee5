#ifndef GRADWIRE_CC_EXPERIMENT_OBJECTIVE_H_
#define GRADWIRE_CC_EXPERIMENT_OBJECTIVE_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/experiment/points.h"

namespace gradwire {

enum class Loss : uint8_t { kLeastSquares, kLogistic };
inline constexpr std::array<absl::string_view, 2> kLossNames = {"least_squares", "logistic"};

// A convex function of the weights w: the mean over the points of (x.w - y)^2 or
// log(1 + exp(-y x.w)), plus weight_decay |w|^2 / 2.
struct Objective {
  double Value(absl::Span<const double> weights) const;

  // Adds `scale` times the gradient of one point's loss, without weight decay.
  void AddGradient(size_t point, absl::Span<const double> weights, double scale,
                   absl::Span<double> gradient) const;

  // The second derivative of one point's loss with respect to x.w, and its bound.
  double Curvature(size_t point, absl::Span<const double> weights) const;
  double MostCurvature() const { return loss == Loss::kLeastSquares ? 2 : 0.25; }

  Loss loss = Loss::kLeastSquares;
  Points points;
  double weight_decay = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_OBJECTIVE_H_
