#include "cc/device/fence.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstddef>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "cc/base/errors.h"

namespace gradwire {

// CUDA's events end each call by setting the thread's device, which is card 0 unless a guard has
// changed it. That would make a context there, in the memory of another worker.

void Fence::Destroy::operator()(c10::Event* event) const {
  c10::OptionalDeviceGuard guard;
  // A device that has failed must not fail a destructor.
  CatchAsStatus([&] {
    guard.reset_device(event->device());
    return absl::OkStatus();
  }).IgnoreError();
  delete event;
}

void Fence::Follow(c10::Stream stream) {
  const c10::DeviceGuard guard(stream.device());
  const size_t position = absl::c_find(streams_, stream) - streams_.begin();
  if (position == streams_.size()) {
    streams_.push_back(stream);
    events_.emplace_back(new c10::Event(stream.device_type()));
  }
  events_[position]->record(stream);
}

void Fence::Wait() const {
  for (const auto& event : events_) event->synchronize();
}

void Fence::HoldBack(c10::Stream stream) const {
  const c10::DeviceGuard guard(stream.device());
  for (const auto& event : events_) event->block(stream);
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
