#include "cc/kernels/bit_string.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

namespace gradwire {
namespace {

std::string Packed(const std::vector<bool>& bits) {
  std::string bytes(BytesForBits(bits.size()), '\0');
  for (size_t i = 0; i < bits.size(); ++i) {
    if (bits[i]) bytes[i / 8] = static_cast<char>(bytes[i / 8] | 1 << i % 8);
  }
  return bytes;
}

void ExpectPackedOneBitAtATime(const std::vector<uint16_t>& numbers, unsigned width) {
  std::vector<bool> lows;
  std::vector<bool> highs;
  for (const unsigned number : numbers) {
    for (unsigned i = 0; i < width; ++i) lows.push_back((number >> i & 1) != 0);
    highs.insert(highs.end(), number >> width, false);
    highs.push_back(true);
  }
  std::string room(BytesForBits(lows.size() + highs.size()) + 8, '\xFF');
  char* out = room.data();
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    SCOPED_TRACE(::testing::Message() << hwy::TargetName(target) << ", width " << width);
    EXPECT_EQ(std::string(out, PackLowBits(numbers.data(), numbers.size(), width, out)),
              Packed(lows));
    EXPECT_EQ(std::string(out, PackHighBitsInUnary(numbers.data(), numbers.size(), width, out)),
              Packed(highs));
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(BitStringTest, EveryTargetPacksEveryWidth) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  for (unsigned width = 0; width <= 16; ++width) {
    for (const size_t count : {0, 1, 63, 64, 1001}) {
      // Eight of these take about the 56 bits that one write holds, and some far more.
      std::vector<uint16_t> numbers(count);
      for (uint16_t& each : numbers) each = random() % ((random() % 50 == 0 ? 600 : 13) << width);
      ExpectPackedOneBitAtATime(numbers, width);
    }
  }
}

}  // namespace

}  // namespace gradwire
