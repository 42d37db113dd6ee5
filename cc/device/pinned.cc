#include "cc/device/pinned.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <cstdint>

#include "absl/algorithm/container.h"
#include "cc/tensor/host_memory.h"

namespace gradwire {

at::Tensor PinnedEmpty(at::IntArrayRef shape, at::ScalarType type, at::Device device) {
  const c10::InferenceMode ordinary_tensors(false);
  // Otherwise CUDA may make a context on card 0, which another worker is using.
  const c10::DeviceGuard guard(device);
  try {
    return at::detail::empty_generic(shape,
                                     at::globalContext().getPinnedMemoryAllocator(device.type()),
                                     c10::DispatchKeySet(c10::DispatchKey::CPU), type, {});
  } catch (const c10::Error&) {
    return HostEmpty(shape, type);
  }
}

void StartFetching(const at::Tensor& from, const at::Tensor& pinned, Fence& arrived) {
  const c10::NoGradGuard no_grad;
  pinned.copy_(from, /*non_blocking=*/true);
  arrived.Follow(CurrentStream(from.device()));
}

at::Tensor Upload(absl::string_view bytes, at::Device device) {
  // LibTorch reuses the pinned memory only once the copy is done.
  const at::Tensor pinned = PinnedEmpty({static_cast<int64_t>(bytes.size())}, at::kByte, device);
  absl::c_copy(bytes, static_cast<char*>(pinned.mutable_data_ptr()));
  return pinned.to(device, at::kByte, /*non_blocking=*/true);
}

const at::Tensor& Resident::Hold(absl::string_view bytes, at::Device device) {
  // LibTorch may hand a tensor's memory on as soon as the stream that made it is done with it.
  const c10::StreamId stream = CurrentStream(device).id();
  if (!held_.defined() || held_.device() != device || stream != stream_ || bytes != bytes_) {
    const c10::InferenceMode ordinary_tensors(false);
    held_ = Upload(bytes, device);
    bytes_ = bytes;
    stream_ = stream;
  }
  return held_;
}

}  // namespace gradwire
