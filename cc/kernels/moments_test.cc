#include "cc/kernels/moments.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

namespace gradwire {
namespace {

constexpr std::array<MomentFormat, 4> kFormats = {{{16, true}, {16, false}, {8, true}, {8, false}}};

std::vector<uint8_t> Pack(MomentFormat format, const std::vector<float>& values, int64_t count) {
  std::vector<uint8_t> packed(format.BytesFor(values.size()));
  PackMoments(format, values.data(), values.size(), format.Dither(count, 0), packed.data());
  return packed;
}

std::vector<float> Rounded(MomentFormat format, std::vector<float> values, int64_t count) {
  UnpackMoments(format, Pack(format, values, count).data(), values.size(), values.data());
  return values;
}

// They span eight octaves.
std::vector<float> Values(MomentFormat format, size_t size) {
  std::mt19937 random(size);
  std::vector<float> values(size);
  for (float& value : values) {
    value = std::exp2(static_cast<float>(random() % 800) / 100 - 20);
    if (format.is_signed && random() % 2 == 0) value = -value;
  }
  return values;
}

TEST(MomentsTest, HaveTheSameBitsOnEveryTargetAndPackAgainWithoutLoss) {
  for (const MomentFormat format : kFormats) {
    for (const size_t size : {1, 31, 32, 33, 200}) {
      const std::vector<float> values = Values(format, size);
      const std::vector<uint8_t> packed = Pack(format, values, 1);
      for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
        hwy::SetSupportedTargetsForTest(target);
        EXPECT_EQ(Pack(format, values, 1), packed) << hwy::TargetName(target);
        EXPECT_EQ(Pack(format, Rounded(format, values, 1), 2), packed) << hwy::TargetName(target);
      }
      hwy::SetSupportedTargetsForTest(0);
    }
  }
}

TEST(MomentsTest, RoundToANeighbourWithNoBias) {
  constexpr int kDraws = 4000;
  for (const MomentFormat format : kFormats) {
    const std::vector<float> values = Values(format, 70);
    const double gap = std::ldexp(1, format.Shift() - 23);
    std::vector<double> means(values.size());
    for (int count = 1; count <= kDraws; ++count) {
      const std::vector<float> rounded = Rounded(format, values, count);
      for (size_t i = 0; i < values.size(); ++i) {
        ASSERT_NEAR(rounded[i] / values[i], 1, gap);
        means[i] += rounded[i] / values[i] / kDraws;
      }
    }
    for (const double mean : means) EXPECT_NEAR(mean, 1, 2.5 * gap / std::sqrt(kDraws));
  }
}

TEST(MomentsTest, AVarianceDecaysByItsThousandth) {
  for (const int bits : {16, 8}) {
    std::vector<float> variances(1024, 1);
    for (int count = 1; count <= 1000; ++count) {
      for (float& each : variances) each *= 0.999F;
      variances = Rounded({bits, false}, variances, count);
    }
    EXPECT_NEAR(std::accumulate(variances.begin(), variances.end(), 0.0) / 1024, std::exp(-1),
                0.01);
  }
}

TEST(MomentsTest, BesideALargeOneATinyMeanIsZeroAndATinyVarianceIsNot) {
  EXPECT_EQ(Rounded({8, true}, {1, 1e-9F, 0}, 1), (std::vector<float>{1, 0, 0}));
  EXPECT_NEAR(Rounded({8, false}, {1, 1e-9F}, 1)[1], 0x1p-16, 0x1p-19);
  EXPECT_EQ(Rounded({8, false}, {0, 0}, 1), (std::vector<float>{0, 0}));
}

TEST(MomentsTest, AreLaidOutAsTheHeaderSays) {
  // 1 has the level 127 * 8, and a half 8 less.
  const std::vector<uint8_t> packed = Pack({8, true}, {1, -0.5}, 1);
  ASSERT_EQ(packed.size(), 34);
  EXPECT_EQ(packed[0], 127);
  EXPECT_EQ(packed[1], 128 + 119);
  EXPECT_EQ(packed[32] + 256 * packed[33], 127 * 8 - 127);
}

}  // namespace
}  // namespace gradwire
