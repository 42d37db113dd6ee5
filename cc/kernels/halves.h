// The loops that take 16-bit weights and gradients to a float32 update, and back. Their results
// have the same bits at every vector width.

#ifndef GRADWIRE_CC_KERNELS_HALVES_H_
#define GRADWIRE_CC_KERNELS_HALVES_H_

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"

namespace gradwire {

enum class HalfType : uint8_t { kFloat16, kBfloat16 };

// Adds the arrays `terms` in float32, in order, from element `first` on. No terms give zeros.
void SumHalves(HalfType type, absl::Span<const void* const> terms, size_t first, size_t size,
               float* out);

// Gives `master` each element of `halves` that it no longer rounds to.
void FollowHalves(HalfType type, const uint16_t* halves, size_t size, float* master);

// Rounds to nearest, with ties to even. What is too large becomes an infinity, as in ATen.
void RoundToHalves(HalfType type, const float* values, size_t size, uint16_t* out);

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_HALVES_H_
