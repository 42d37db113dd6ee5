#ifndef GRADWIRE_CC_LOCAL_OVERFLOW_H_
#define GRADWIRE_CC_LOCAL_OVERFLOW_H_

#include <c10/core/ScalarType.h>

#include <cmath>
#include <limits>

#include "cc/optim/optimizer.h"

namespace gradwire {

// Whether a gradient with this sum of squares must be refused. One that is finite but whose square
// is not would leave an infinity in Adam's variance, which stops that weight for good. Clipping
// makes it harmless.
inline bool IsUnusable(double square_sum, at::ScalarType type, const Optimizer& optimizer,
                       bool clips_norm) {
  const double rescaled = optimizer.rescale * optimizer.rescale * square_sum;
  return !std::isfinite(rescaled) || (type != at::kDouble && !clips_norm && !optimizer.clip &&
                                      rescaled > std::numeric_limits<float>::max());
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_OVERFLOW_H_
