#include "cc/kernels/philox.h"

#include <ATen/core/PhiloxRNGEngine.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <vector>

namespace gradwire {
namespace {

constexpr uint64_t kKey = 0x0123456789ABCDEF;

TEST(PhiloxTest, AgreesWithLibTorchOnEveryTarget) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const uint64_t first : {uint64_t{0}, uint64_t{37}, (uint64_t{1} << 34) - 100}) {
      std::vector<float> numbers(300);
      FillUniform(kKey, first, numbers.size(), numbers.data());
      for (uint64_t i = first; i < first + numbers.size(); ++i) {
        at::Philox4_32 reference(kKey, 0, i / 64 * 16 + i % 16);
        for (uint64_t word = 0; word < i % 64 / 16; ++word) reference();
        ASSERT_EQ(numbers[i - first], static_cast<float>(reference() >> 8) * 0x1p-24F) << i;
      }
    }
    at::Philox4_32 reference(kKey, ~uint64_t{7}, 5);
    const uint64_t low = reference();
    EXPECT_EQ(DeriveKey(kKey, 5, ~uint64_t{7}), low | uint64_t{reference()} << 32);
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace

}  // namespace gradwire
