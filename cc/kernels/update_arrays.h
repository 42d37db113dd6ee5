#ifndef GRADWIRE_CC_KERNELS_UPDATE_ARRAYS_H_
#define GRADWIRE_CC_KERNELS_UPDATE_ARRAYS_H_

#include <cstddef>

#include "absl/types/span.h"

namespace gradwire {

// The memory of one parameter in a fused update. Every array has `size` elements.
// Two arrays may be the same, but must not overlap otherwise.
struct UpdateArrays {
  size_t size = 0;
  // Summed in order. None at all is a gradient of zero.
  absl::Span<void* const> gradients;
  // The first is read, and all are written.
  absl::Span<void* const> weights;
  // Read and written.
  absl::Span<void* const> state;
  // Set to zero.
  absl::Span<void* const> cleared;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_UPDATE_ARRAYS_H_
