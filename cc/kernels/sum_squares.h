#ifndef GRADWIRE_CC_KERNELS_SUM_SQUARES_H_
#define GRADWIRE_CC_KERNELS_SUM_SQUARES_H_

#include <cstddef>

#include "absl/types/span.h"
#include "cc/kernels/halves.h"

namespace gradwire {

// Adds the arrays `terms` in float32, and returns the sum of the squares of
// elements [begin, end), taken in double. It is finite unless an element is not,
// and has the same bits at every vector width.
double SumSquares(absl::Span<const float* const> terms, size_t begin, size_t end);

// The same for 16-bit arrays.
double SumSquares(HalfType type, absl::Span<const void* const> terms, size_t begin, size_t end);

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_SUM_SQUARES_H_
