#ifndef GRADWIRE_CC_DEVICE_PINNED_H_
#define GRADWIRE_CC_DEVICE_PINNED_H_

// Copies between the host and a device that do not make the host wait. They need pinned memory,
// which the system never moves. The functions throw what ATen throws.

#include <ATen/core/Tensor.h>

#include <string>

#include "absl/strings/string_view.h"
#include "cc/device/fence.h"

namespace gradwire {

// Returns a host tensor that is pinned for `device`. If the system will pin no more, it is an
// ordinary one, whose copies are as right but block.
at::Tensor PinnedEmpty(at::IntArrayRef shape, at::ScalarType type, at::Device device);

// Starts to copy a device's tensor to a pinned one, which may be read after `arrived`. Work that
// the current stream gets later does not change what arrives.
void StartFetching(const at::Tensor& from, const at::Tensor& pinned, Fence& arrived);

// Starts to copy these bytes to `device`, and returns them there. They need not outlive the call.
at::Tensor Upload(absl::string_view bytes, at::Device device);

// A table that stays on a device, and crosses again only when it changes.
// Not safe for concurrent use.
class Resident {
 public:
  // Returns a tensor with these bytes, for the current stream of `device`.
  const at::Tensor& Hold(absl::string_view bytes, at::Device device);

 private:
  std::string bytes_;
  at::Tensor held_;
  c10::StreamId stream_ = 0;
};

template <class Array>
absl::string_view BytesOf(const Array& array) {
  return {reinterpret_cast<const char*>(array.data()), array.size() * sizeof(*array.data())};
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_DEVICE_PINNED_H_
