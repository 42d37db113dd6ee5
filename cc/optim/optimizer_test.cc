#include "cc/optim/optimizer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using ::testing::ElementsAre;
using testing::IsInvalid;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

TEST(OptimizerTest, NamesTheSettingThatIsOutOfRange) {
  EXPECT_THAT(Optimizer{Sgd{-1}}.Validate(), IsInvalid("Sgd: momentum"));
  EXPECT_THAT(Optimizer{Nag{kNan}}.Validate(), IsInvalid("Nag: momentum"));
  EXPECT_THAT(Optimizer{Adam{1}}.Validate(), IsInvalid("Adam: beta1"));
  EXPECT_THAT((Optimizer{AdamW{0.9, 1.5}}.Validate()), IsInvalid("AdamW: beta2"));
  EXPECT_THAT(Optimizer{Adagrad{-1}}.Validate(), IsInvalid("Adagrad: epsilon"));
  EXPECT_THAT(Optimizer{RmsProp{2}}.Validate(), IsInvalid("RmsProp: rho"));
  EXPECT_THAT(Optimizer{Adadelta{-0.1}}.Validate(), IsInvalid("Adadelta: rho"));
  EXPECT_THAT((Optimizer{Sgd{}, kNan}.Validate()), IsInvalid("weight decay"));
  EXPECT_THAT((Optimizer{Sgd{}, 0, kNan}.Validate()), IsInvalid("rescaling"));
  EXPECT_THAT((Optimizer{Sgd{}, 0, 1, -1}.Validate()), IsInvalid("clipping"));
  EXPECT_THAT((Optimizer{Sgd{}, 0, 1, 1, -1}.Validate()), IsInvalid("first count"));
}

TEST(OptimizerTest, KeepsOnlyTheStateThatItNeeds) {
  EXPECT_THAT(Optimizer{Sgd{}}.State(), ElementsAre());
  EXPECT_THAT(Optimizer{Sgd{0.9}}.State(), ElementsAre("velocity"));
  EXPECT_THAT(Optimizer{Adam{}}.State(), ElementsAre("mean", "variance"));
  EXPECT_THAT(Optimizer{RmsProp{}}.State(), ElementsAre("square"));
}

}  // namespace
}  // namespace gradwire
