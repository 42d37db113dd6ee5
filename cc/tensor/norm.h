#ifndef GRADWIRE_CC_TENSOR_NORM_H_
#define GRADWIRE_CC_TENSOR_NORM_H_

#include <algorithm>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// The functions on tensors skip undefined ones, which stand for absent
// gradients, and return InvalidArgument for any that is not floating.

// Returns the 2-norm of all the elements together, summed in double.
absl::StatusOr<double> Norm(const TensorMap& tensors);

enum class ClipScope : uint8_t { kAllTogether, kEachAlone };

// Multiplies the tensors, in place, by their ClipFactor, and returns the norm
// that they had together. Returns InvalidArgument, and changes nothing, if
// `max_norm` is not above 0 or an element is not finite.
absl::StatusOr<double> ClipByNorm(const TensorMap& tensors, double max_norm,
                                  ClipScope scope = ClipScope::kAllTogether);

inline constexpr double kClipEpsilon = 1e-6;

// What brings a tensor of the given `norm` within `max_norm`.
inline double ClipFactor(double norm, double max_norm) {
  return std::min(1.0, max_norm / (norm + kClipEpsilon));
}

absl::Status CheckMaxNorm(double max_norm);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_NORM_H_
