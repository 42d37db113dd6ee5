#ifndef GRADWIRE_CC_FEDERATED_SERVER_OPTIMIZER_H_
#define GRADWIRE_CC_FEDERATED_SERVER_OPTIMIZER_H_

#include <array>
#include <cmath>
#include <cstddef>
#include <vector>

#include "proto/federated.pb.h"

namespace gradwire {

// The optimizers of Reddi et al., "Adaptive Federated Optimization", with no bias correction.

inline std::vector<const char*> MomentNames(proto::Federation::Optimizer optimizer) {
  if (optimizer == proto::Federation::FEDAVG) return {};
  if (optimizer == proto::Federation::FEDAVGM) return {"mean"};
  return {"mean", "variance"};
}

// Takes the mean change of element `i`, moves its moments, and returns its step at the rate 1.
template <class Real>
Real ServerStep(proto::Federation::Optimizer optimizer, Real change,
                const std::array<Real*, 2>& moments, size_t i) {
  constexpr Real kBeta1 = 0.9;
  constexpr Real kBeta2 = 0.99;
  constexpr Real kTau = 0.01;
  if (optimizer == proto::Federation::FEDAVG) return change;
  Real& mean = moments[0][i];
  if (optimizer == proto::Federation::FEDAVGM) return mean = kBeta1 * mean + change;
  Real& variance = moments[1][i];
  const Real square = change * change;
  mean = kBeta1 * mean + (1 - kBeta1) * change;
  if (optimizer == proto::Federation::FEDADAM) {
    variance = kBeta2 * variance + (1 - kBeta2) * square;
  } else if (variance != square) {
    variance -= std::copysign((1 - kBeta2) * square, variance - square);
  }
  return mean / (std::sqrt(variance) + kTau);
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_SERVER_OPTIMIZER_H_
