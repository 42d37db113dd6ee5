#include "cc/testing/card.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstdlib>

#include "absl/strings/string_view.h"
#include "cc/testing/fake_devices.h"

namespace gradwire::testing {

c10::Device Card(int index) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread runs yet.
  static const char* const kind = std::getenv("GRADWIRE_TEST_DEVICE");
  if (absl::NullSafeStringView(kind) != "cuda") return FakeDevice(index % kFakeDeviceCount);
  const int count = c10::impl::VirtualGuardImpl(c10::kCUDA).deviceCount();
  TORCH_CHECK(count > 0, "CUDA finds no card");
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(index % count)};
}

}  // namespace gradwire::testing
