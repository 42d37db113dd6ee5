#include "cc/federated/label_mask.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using ::gradwire::testing::IsInvalid;

TEST(LabelMaskTest, LowersOnlyTheAbsentLabels) {
  const at::Tensor mask = LabelMask(4, {2, 0, 2}, 1.5).value();
  EXPECT_THAT(absl::MakeSpan(mask.const_data_ptr<float>(), mask.numel()),
              ::testing::ElementsAre(0, -1.5, 0, -1.5));
}

TEST(LabelMaskTest, AHardMaskLeavesAnAbsentLabelNoProbability) {
  EXPECT_EQ(LabelMask(3, {0, 2}, kHardMask).value().softmax(0)[1].item<float>(), 0);
}

TEST(LabelMaskTest, RefusesWhatIsOutOfRange) {
  EXPECT_THAT(LabelMask(3, {3}, 2), IsInvalid("label 3"));
  EXPECT_THAT(LabelMask(3, {-1}, 2), IsInvalid("label -1"));
  EXPECT_THAT(LabelMask(0, {}, 2), IsInvalid("1 class"));
  using Limits = std::numeric_limits<float>;
  for (const float margin : {-1.0F, Limits::infinity(), Limits::quiet_NaN()})
    EXPECT_THAT(LabelMask(3, {0}, margin), IsInvalid("margin"));
}

}  // namespace
}  // namespace gradwire
