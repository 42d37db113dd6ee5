#include "cc/kernels/philox.h"

#include <ATen/core/PhiloxRNGEngine.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <vector>

#include "absl/numeric/bits.h"

namespace gradwire {
namespace {

constexpr int kRounds = 7;
constexpr uint64_t kKey = 0x0123456789ABCDEF;

TEST(PhiloxTest, AgreesWithLibTorchOnEveryTarget) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const uint64_t first : {uint64_t{0}, uint64_t{37}, (uint64_t{1} << 35) - 100}) {
      std::vector<float> numbers(300);
      FillUniform(kKey, first, numbers.size(), numbers.data());
      for (uint64_t i = first; i < first + numbers.size(); ++i) {
        at::Philox4_32 reference(kKey, 0, i / 128 * 16 + i % 16);
        for (uint64_t word = 0; word < i % 64 / 16; ++word) reference(kRounds);
        const uint32_t bits = absl::rotr(reference(kRounds), i % 128 < 64 ? 0 : 16);
        ASSERT_EQ(numbers[i - first], static_cast<float>(bits >> 8) * 0x1p-24F) << i;
      }
    }
    at::Philox4_32 reference(kKey, ~uint64_t{7}, 5);
    const uint64_t low = reference(kRounds);
    EXPECT_EQ(DeriveKey(kKey, 5, ~uint64_t{7}), low | uint64_t{reference(kRounds)} << 32);
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(PhiloxTest, TheTwoNumbersFromOneWordAreUnrelated) {
  std::vector<float> numbers(size_t{128} * 4000);
  FillUniform(kKey, 0, numbers.size(), numbers.data());
  std::vector<int> cells(256);
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (i % 128 >= 64) continue;
    ++cells[static_cast<size_t>(numbers[i] * 16) * 16 + static_cast<size_t>(numbers[i + 64] * 16)];
  }
  double chi_square = 0;
  for (const int count : cells) chi_square += (count - 1000) * (count - 1000) / 1000.0;
  EXPECT_NEAR(chi_square, 255, 4 * 22.6);
}

}  // namespace
}  // namespace gradwire
