#include "tests/gpu/cards.h"

#include "cc/testing/fake_devices.h"
#include "cc/testing/fake_driver.h"

namespace gradwire::testing {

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
