#ifndef GRADWIRE_CC_TESTING_FAKE_OPERATORS_H_
#define GRADWIRE_CC_TESTING_FAKE_OPERATORS_H_

#include <c10/core/Allocator.h>
#include <c10/core/DeviceType.h>

namespace gradwire::testing {

// Gives a simulated type of device every ATen operator. Each runs on the CPU, and tells the
// Timeline.
void RegisterFakeOperators(c10::DeviceType type);

// Only to and from this host memory can a copy be left to a simulated device.
c10::Allocator* FakePinnedAllocator();

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_FAKE_OPERATORS_H_
