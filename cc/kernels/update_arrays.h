#ifndef GRADWIRE_CC_KERNELS_UPDATE_ARRAYS_H_
#define GRADWIRE_CC_KERNELS_UPDATE_ARRAYS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "cc/kernels/halves.h"

namespace gradwire {

// The memory of one parameter in a fused update. Every array has `size` elements.
// Two arrays may be the same, but must not overlap otherwise.
struct UpdateArrays {
  bool HasOneReplica() const {
    return gradients.size() == 1 && weights.size() == 1 && cleared.size() == 1;
  }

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

// How those arrays differ from float32, and what else the update writes.
struct UpdateForms {
  bool IsPlain() const { return !half && ema == nullptr && moment_bits == 32; }

  // The type of all but the state, and the weights' float32 copy.
  std::optional<HalfType> half;
  float* master = nullptr;
  // If it is not null, this moves towards the new weights by `ema_rate`.
  float* ema = nullptr;
  float ema_rate = 0;
  // Below 32, the state is a mean and a variance as in moments.h, and element 0 has these dithers.
  int moment_bits = 32;
  std::array<uint32_t, 2> dithers{};
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_UPDATE_ARRAYS_H_
