
#include "cc/testing/fake_devices.h"

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/Allocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <atomic>
#include <utility>

#include "cc/testing/fake_operators.h"

namespace gradwire::testing {
namespace {

// LibTorch's registries hold plain functions, so the backend's state is global.
c10::DeviceType fake_type;
thread_local c10::DeviceIndex current_index = 0;
thread_local std::array<c10::StreamId, kFakeDeviceCount> current_streams = {};

c10::Stream StreamOf(c10::DeviceIndex index, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, {fake_type, index}, id);
}

c10::DeviceIndex IndexOf(c10::Device device) {
  return device.has_index() ? device.index() : current_index;
}

void UseEventOn(c10::DeviceIndex index) {
  if (index != current_index) Timeline::Get().Note(&DeviceCounts::stray_events);
}

// An event is a Timeline::Clock.
class Guard : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return fake_type; }
  c10::Device getDevice() const override { return {fake_type, current_index}; }
  c10::DeviceIndex deviceCount() const noexcept override { return kFakeDeviceCount; }
  void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    current_index = IndexOf(device);
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    return {fake_type, std::exchange(current_index, IndexOf(device))};
  }

  c10::Stream getStream(c10::Device device) const override {
    return StreamOf(IndexOf(device), current_streams[IndexOf(device)]);
  }

  c10::Stream getDefaultStream(c10::Device device) const override {
    return StreamOf(IndexOf(device), 0);
  }

  // CUDA's pool has as many.
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    static std::array<std::atomic<int>, kFakeDeviceCount> taken;
    return StreamOf(IndexOf(device), 1 + taken[IndexOf(device)]++ % 32);
  }

  c10::Stream exchangeStream(c10::Stream stream) const override {
    return StreamOf(stream.device_index(),
                    std::exchange(current_streams[stream.device_index()], stream.id()));
  }

  void synchronizeStream(const c10::Stream& stream) const override {
    Timeline::Get().Wait(Timeline::Get().Record(stream));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    destroyEvent(std::exchange(*event, new Timeline::Clock(Timeline::Get().Record(stream))),
                 stream.device_index());
  }

  void block(void* event, const c10::Stream& stream) const override {
    UseEventOn(stream.device_index());
    if (event != nullptr) Timeline::Get().HoldBack(stream, *static_cast<Timeline::Clock*>(event));
  }

  void synchronizeEvent(void* event) const override {
    if (event != nullptr) Timeline::Get().Wait(*static_cast<Timeline::Clock*>(event));
  }

  void destroyEvent(void* event, c10::DeviceIndex index) const noexcept override {
    UseEventOn(index);
    delete static_cast<Timeline::Clock*>(event);
  }
};

class Allocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    return Timeline::Get().Allocate(bytes, StreamOf(current_index, current_streams[current_index]));
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(Timeline::OnHost(to), Timeline::OnHost(from), bytes);
  }
};

class Hooks : public at::PrivateUse1HooksInterface {
 public:
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return FakePinnedAllocator(); }
};

}  // namespace

// The registrations last as long as the process.
void RegisterFakeDevices(c10::DeviceType type) {
  fake_type = type;
  const c10::impl::DeviceGuardImplRegistrar guard(type, new Guard);
  c10::SetAllocator(type, new Allocator);
  if (type == c10::kPrivateUse1) at::RegisterPrivateUse1HooksInterface(new Hooks);
  RegisterFakeOperators(type);
}

c10::Device FakeDevice(int index) {
  [[maybe_unused]] static const bool registered = (RegisterFakeDevices(c10::kPrivateUse1), true);
  return {c10::kPrivateUse1, static_cast<c10::DeviceIndex>(index)};
}

}  // namespace gradwire::testing
