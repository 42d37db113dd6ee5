
#include "cc/kernels/array_math.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

namespace gradwire {
namespace {

void ExpectAsSorted(const std::vector<float>& values) {
  std::vector<int32_t> keys(values.size());
  std::transform(values.begin(), values.end(), keys.begin(), KeyOf);
  std::sort(keys.begin(), keys.end(), std::greater<>());
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (size_t rank = 1; rank <= keys.size(); rank += 1 + keys.size() / 50) {
      std::vector<float> spoilt = values;
      const int32_t key = keys[rank - 1];
      EXPECT_EQ(SelectKey(spoilt.data(), spoilt.size(), rank), key) << hwy::TargetName(target);
      EXPECT_EQ(CountAbove(values.data(), values.size(), key),
                std::find(keys.begin(), keys.end(), key) - keys.begin());
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Select, AgreesWithSortingWithAndWithoutTies) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::normal_distribution<float> normal;
  for (const size_t size : {1, 2, 15, 16, 17, 1000, 4099}) {
    std::vector<float> values(size);
    for (float& each : values) each = normal(random) * std::exp(8 * normal(random));
    ExpectAsSorted(values);
    for (float& each : values) each = std::round(normal(random));
    ExpectAsSorted(values);
  }
}

TEST(Select, PutsWhatIsNotFiniteOnTop) { ExpectAsSorted({1, NAN, -INFINITY, -0.0F, 0, 1e-42F}); }

}  // namespace

}  // namespace gradwire
