#ifndef GRADWIRE_CC_DEVICE_BUCKET_H_
#define GRADWIRE_CC_DEVICE_BUCKET_H_

// Work on many tensors in few launches. The functions throw what ATen throws, and the caller must
// have turned autograd off.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/kinds.h"

namespace gradwire {

// No temporary on a device has many more elements than this.
inline constexpr int64_t kBucketElements = int64_t{1} << 23;

// Whether both have no gaps, and their elements in the same order. They must have one shape. Only
// such tensors can share a launch.
inline bool AreLaidAlike(const at::Tensor& a, const at::Tensor& b) {
  return (a.is_contiguous() && b.is_contiguous()) ||
         (a.is_non_overlapping_and_dense() && a.strides() == b.strides());
}

// Cuts tensors of one shape alike, into views of at most kBucketElements, and visits each set of
// those. The views of the first have no gaps if it has none. Empty tensors give no set.
void ForEachPiece(TensorSpan tensors, absl::FunctionRef<void(TensorSpan pieces)> visit);

// One flat tensor that has room for several others.
struct Bucket {
  // Each view has the shape of one of `like`, and its layout if that has no gaps.
  Bucket(TensorSpan like, at::ScalarType type, at::Device device);
  // The same in memory that has been found elsewhere.
  Bucket(TensorSpan like, at::Tensor memory);

  // The elements of `flat`, which has some padding.
  static int64_t SizeFor(TensorSpan like);

  at::Tensor flat;
  std::vector<at::Tensor> views;
};

// Each pair is on one device, and has one shape. No target may appear twice.
void CopyAll(TensorSpan targets, TensorSpan values);
void AddAll(TensorSpan targets, TensorSpan values);
void ZeroAll(TensorSpan targets);

// Where the scalar `condition` is not zero, does CopyAll. The device decides, so nothing waits.
void CopyAllIf(const at::Tensor& condition, absl::Span<const Assignment> assignments);

}  // namespace gradwire

#endif  // GRADWIRE_CC_DEVICE_BUCKET_H_
