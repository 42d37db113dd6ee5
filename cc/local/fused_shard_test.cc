#include "cc/local/fused_shard.h"

#include <ATen/core/Tensor.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "absl/status/status.h"
#include "cc/local/push.h"
#include "cc/optim/optimizer.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::Equal;
using testing::FailsWith;
using testing::Floats;
using testing::IsInvalid;

class FusedShardTest : public ::testing::Test {
 protected:
  ParameterPush PushOf(double rate) const {
    return {id_, {rate, {&gradient_, 1}, {&weight_, 1}, {}}};
  }

  FusedShard shard_{{Sgd{0.5}}};
  ParameterId id_ = shard_.Declare("w").value();
  at::Tensor weight_ = Floats({1, 2});
  at::Tensor gradient_ = Floats({1, 1});
};

TEST_F(FusedShardTest, ChangesNothingUntilCommit) {
  ASSERT_OK(shard_.Prepare({PushOf(1)}, {1}));
  EXPECT_TRUE(Equal(weight_, Floats({1, 2})));
  ASSERT_OK(shard_.Commit());
  EXPECT_TRUE(Equal(weight_, Floats({0, 1})));
}

TEST_F(FusedShardTest, CommitsAStepOnce) {
  ASSERT_OK(shard_.Prepare({PushOf(1)}, {1}));
  ASSERT_OK(shard_.Commit());
  EXPECT_THAT(shard_.Commit(), FailsWith(absl::StatusCode::kFailedPrecondition, "prepared"));
}

TEST_F(FusedShardTest, ARefusedPushDiscardsTheStagedOne) {
  ASSERT_OK(shard_.Prepare({PushOf(1)}, {1}));
  EXPECT_THAT(shard_.Prepare({PushOf(std::numeric_limits<double>::infinity())}, {1}),
              IsInvalid("parameter \"w\": the learning rate must be finite"));
  EXPECT_FALSE(shard_.Commit().ok());
  EXPECT_TRUE(Equal(weight_, Floats({1, 2})));
}

TEST_F(FusedShardTest, RefusesBadPushes) {
  EXPECT_THAT(shard_.Prepare({PushOf(1)}, {0}), IsInvalid("count"));
  EXPECT_THAT(shard_.Prepare({PushOf(1), PushOf(1)}, {1}), IsInvalid("twice"));
  EXPECT_THAT(shard_.Prepare({ParameterPush{id_}}, {1}), IsInvalid("one weight and one gradient"));
  EXPECT_THAT(shard_.Prepare({ParameterPush{7}}, {1}), FailsWith(absl::StatusCode::kNotFound, "7"));
  gradient_ = Floats({1});
  EXPECT_THAT(shard_.Prepare({PushOf(1)}, {1}), IsInvalid("float32 [2] with float32 [1]"));
}

TEST_F(FusedShardTest, RefusesAParameterThatChangesShape) {
  ASSERT_OK(shard_.Prepare({PushOf(1)}, {1}));
  ASSERT_OK(shard_.Commit());
  weight_ = Floats({1, 2, 3});
  gradient_ = Floats({1, 2, 3});
  EXPECT_THAT(shard_.Prepare({PushOf(1)}, {2}), IsInvalid("state was made for float32 [2]"));
}

TEST_F(FusedShardTest, RefusesANameTwice) {
  EXPECT_THAT(shard_.Declare("w"), FailsWith(absl::StatusCode::kAlreadyExists, "\"w\""));
}

}  // namespace
}  // namespace gradwire
