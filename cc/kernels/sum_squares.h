#ifndef GRADWIRE_CC_KERNELS_SUM_SQUARES_H_
#define GRADWIRE_CC_KERNELS_SUM_SQUARES_H_

#include <cstddef>
#include <optional>

#include "absl/types/span.h"
#include "cc/kernels/halves.h"

namespace gradwire {

// Adds the arrays `terms` in float32, and returns the sum of the squares of
// elements [begin, end), taken in double. It is finite unless an element is not,
// and has the same bits at every vector width.
double SumSquares(absl::Span<const float* const> terms, size_t begin, size_t end);

// The most pieces that are worth reading side by side. Memory serves several streams faster than
// one.
inline constexpr size_t kMostPieces = 4;

// Does the same for each piece of `piece` elements in that range, which has at most kMostPieces.
// The arrays are of type `half`, or else float32. There must be at least one.
void SumSquaresOfPieces(std::optional<HalfType> half, absl::Span<const void* const> terms,
                        size_t begin, size_t end, size_t piece, double* sums);

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_SUM_SQUARES_H_
