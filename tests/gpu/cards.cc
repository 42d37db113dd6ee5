#include "tests/gpu/cards.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstdlib>

#include "absl/strings/string_view.h"
#include "cc/testing/fake_devices.h"
#include "cc/testing/fake_driver.h"

namespace gradwire::testing {

at::Device Card(int index) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): SetUp asks first, before any thread runs.
  static const char* const kind = std::getenv("GRADWIRE_TEST_DEVICE");
  if (absl::NullSafeStringView(kind) != "cuda") return FakeDevice(index % kFakeDeviceCount);
  const int count = c10::impl::VirtualGuardImpl(at::kCUDA).deviceCount();
  TORCH_CHECK(count > 0, "CUDA finds no card");
  return {at::kCUDA, static_cast<at::DeviceIndex>(index % count)};
}

TensorMap On(at::Device device, const TensorMap& tensors) {
  TensorMap copies;
  for (const auto& [name, tensor] : tensors)
    copies[name] = tensor.detach().to(device).clone().requires_grad_(tensor.requires_grad());
  return copies;
}

void CardTest::SetUp() {
  Card();
  UseOwnKernel(GetParam());
  TakeDeviceCounts();
}

void CardTest::TearDown() { EXPECT_EQ(TakeDeviceCounts().races, 0); }

}  // namespace gradwire::testing
