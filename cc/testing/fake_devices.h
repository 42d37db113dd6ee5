#ifndef GRADWIRE_CC_TESTING_FAKE_DEVICES_H_
#define GRADWIRE_CC_TESTING_FAKE_DEVICES_H_

#include <c10/core/Device.h>

namespace gradwire::testing {

inline constexpr int kFakeDeviceCount = 4;

// Registers a LibTorch backend of four devices on host memory, as `type`, which
// this LibTorch must have no backend for. As on CUDA, an operator throws when
// given tensors from two devices, and only a copy crosses between them.
void RegisterFakeDevices(c10::DeviceType type);

// Returns a device of a PrivateUse1 backend, which the first call registers.
c10::Device FakeDevice(int index);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_FAKE_DEVICES_H_
