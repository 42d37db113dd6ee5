#ifndef GRADWIRE_CC_EXPERIMENT_PROBLEM_H_
#define GRADWIRE_CC_EXPERIMENT_PROBLEM_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/experiment/objective.h"

namespace gradwire {

// An objective that workers share, and whose minimum is known.
struct Problem {
  // Finds the minimum by Newton's method, which for least squares is the normal
  // equations, refined. Features may depend on one another. If a plane separates the
  // classes there is no minimum, and it finds the loss's lower bound instead.
  static absl::StatusOr<Problem> Solve(Objective objective, size_t workers);

  // The loss less its minimum, or the least such difference that a double resolves.
  double ExcessLoss(absl::Span<const double> weights) const;

  Objective objective;
  size_t workers = 1;
  // L, as in the code of the Artemis paper: the mean over workers of |X'X|_F / n, times
  // the loss's greatest curvature, plus weight decay.
  double smoothness = 0;
  // With all weights at zero, where training starts.
  double first_loss = 0;
  double least_loss = 0;
  std::vector<double> best_weights;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_PROBLEM_H_
