#ifndef GRADWIRE_CC_CODEC_DEVICE_DECODING_H_
#define GRADWIRE_CC_CODEC_DEVICE_DECODING_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// Consecutive segments of one tensor, which a device works on at once.
struct Stretch {
  // Returns its elements in the contiguous `tensor`.
  at::Tensor In(const at::Tensor& tensor) const { return tensor.view(-1).narrow(0, first, size); }

  size_t first_segment;
  size_t segments;
  // In elements.
  int64_t first;
  int64_t size;
};

// Cuts a tensor of `size` elements into stretches of at most kBucketElements.
std::vector<Stretch> StretchesOf(int64_t size);

// Returns the `size` elements of consecutive segments as float32 on `device`. A null segment is
// zeros, and the rest must be trusted. The zeros of sparse segments do not cross, and it does not
// wait. Throws what ATen throws.
at::Tensor DecodeOnDevice(absl::Span<const proto::Segment* const> segments, int64_t size,
                          at::Device device);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_DEVICE_DECODING_H_
