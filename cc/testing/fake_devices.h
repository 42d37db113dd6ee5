#ifndef GRADWIRE_CC_TESTING_FAKE_DEVICES_H_
#define GRADWIRE_CC_TESTING_FAKE_DEVICES_H_

#include <c10/core/Device.h>
#include <c10/core/DeviceType.h>

#include "cc/testing/fake_timeline.h"

namespace gradwire::testing {

inline constexpr int kFakeDeviceCount = 4;

// Registers a LibTorch backend of four devices on host memory, as `type`, which this LibTorch must
// have no backend for. As on CUDA, an operator throws when given tensors from two devices, only a
// copy crosses between them, and there are streams, events and pinned memory.
void RegisterFakeDevices(c10::DeviceType type);

// Returns a device of a PrivateUse1 backend, which the first call registers.
c10::Device FakeDevice(int index);

// Returns what those devices have been asked to do since the last call.
inline DeviceCounts TakeDeviceCounts() { return Timeline::Get().TakeCounts(); }

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_FAKE_DEVICES_H_
