#ifndef GRADWIRE_CC_ALGORITHM_ARRAYS_H_
#define GRADWIRE_CC_ALGORITHM_ARRAYS_H_

// Arithmetic on the arrays that a worker keeps for a tensor. All are in host memory as Reals needs
// them, or contiguous float32 on one device. The functions throw what ATen throws.

#include <ATen/core/Tensor.h>

#include "absl/types/span.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// out = a + factor * b. On a device `a` may be narrower, or have any layout.
void AddArrays(const at::Tensor& a, double factor, const at::Tensor& b, const at::Tensor& out);

// Each takes a trusted message for every segment of `array`, and does what DecodedSegment does.
void AddSegments(absl::Span<const proto::Segment> segments, double factor, const at::Tensor& array);
void ClearSegments(absl::Span<const proto::Segment> segments, const at::Tensor& array);

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_ARRAYS_H_
