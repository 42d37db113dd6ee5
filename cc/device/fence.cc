#include "cc/device/fence.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstddef>

#include "absl/algorithm/container.h"

namespace gradwire {

void Fence::Follow(c10::Stream stream) {
  const size_t position = absl::c_find(streams_, stream) - streams_.begin();
  if (position == streams_.size()) {
    streams_.push_back(stream);
    events_.emplace_back(stream.device_type());
  }
  events_[position].record(stream);
}

void Fence::Wait() const {
  for (const c10::Event& event : events_) event.synchronize();
}

void Fence::HoldBack(c10::Stream stream) const {
  for (const c10::Event& event : events_) event.block(stream);
}

void Handover::Watch(c10::Device device) {
  const auto is_there = [&](c10::Stream stream) { return stream.device() == device; };
  if (!device.is_cpu() && absl::c_none_of(last_, is_there)) last_.push_back(CurrentStream(device));
}

void Handover::TakeOver() {
  for (c10::Stream& last : last_) {
    const c10::Stream own = CurrentStream(last.device());
    if (own == last) continue;
    Fence fence;
    fence.Follow(last);
    fence.HoldBack(own);
    last = own;
  }
}

c10::Stream CurrentStream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

c10::Stream SideStream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

}  // namespace gradwire
