// Tests the small operations on tensors together, since each would take longer
// to compile than to run.

#include "cc/tensor/operations.h"

#include <ATen/Parallel.h>
#include <ATen/ops/full.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <limits>
#include <vector>

#include "cc/tensor/averager.h"
#include "cc/tensor/norm.h"
#include "cc/testing/fake_devices.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using ::testing::ElementsAre;
using testing::Equal;
using testing::Floats;
using testing::IsInvalid;
using testing::Near;
using testing::Random;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

std::vector<int64_t> Rows(const std::vector<at::Tensor>& parts) {
  std::vector<int64_t> rows;
  rows.reserve(parts.size());
  for (const at::Tensor& part : parts) rows.push_back(part.size(0));
  return rows;
}

TEST(PartitionTest, SplitGivesExactlyThePartsAskedFor) {
  EXPECT_THAT(Rows(Split(Random({6, 2}, 1), 4).value()), ElementsAre(2, 2, 1, 1));
  EXPECT_THAT(Rows(Split(Random({2}, 1), 3).value()), ElementsAre(1, 1, 0));
}

TEST(PartitionTest, MergeUndoesSplitAlongAnyDimension) {
  const at::Tensor tensor = Random({3, 5, 2}, 1).mul(9).to(at::kInt);
  for (int dimension = -3; dimension < 3; ++dimension) {
    for (int parts = 1; parts <= 6; ++parts) {
      EXPECT_TRUE(Equal(Merge(Split(tensor, parts, dimension).value(), dimension).value(), tensor));
    }
  }
}

TEST(PartitionTest, TheLastShardMayBeShort) {
  EXPECT_THAT(Rows(ShardRows(Random({7, 2}, 1), 3).value()), ElementsAre(3, 3, 1));
  EXPECT_THAT(Rows(ShardRows(Random({2}, 1), std::numeric_limits<int64_t>::max()).value()),
              ElementsAre(2));
}

TEST(PartitionTest, RefusesWhatItCannotDo) {
  const at::Tensor matrix = Random({2, 3}, 1);
  EXPECT_THAT(Split(matrix, 0), IsInvalid("number of parts"));
  EXPECT_THAT(Split(matrix, kMaxParts + 1), IsInvalid("number of parts"));
  EXPECT_THAT(Split(matrix, 2, 2), IsInvalid("no dimension 2"));
  EXPECT_THAT(Split(Random({}, 1), 1), IsInvalid("no dimension 0"));
  EXPECT_THAT(ShardRows(matrix, 0), IsInvalid("at least 1 row"));
  EXPECT_THAT(Merge({}), IsInvalid("no parts"));
  EXPECT_THAT(Merge({matrix, matrix.to(at::kDouble)}), IsInvalid("part 1 is float64"));
  EXPECT_THAT(Merge({matrix, matrix.t()}), IsInvalid("part 1 is float32 [3, 2]"));
  EXPECT_THAT(Merge({matrix, at::Tensor()}), IsInvalid("part 1"));
}

TEST(AveragerTest, TakesAWeightedMean) {
  Averager averager;
  ASSERT_OK(averager.Add("a", {{"w", Floats({1, 2})}}, 1));
  ASSERT_OK(averager.Add("b", {{"w", Floats({5, 0}).to_sparse()}}, 3));
  EXPECT_TRUE(Equal(averager.Mean()->at("w"), Floats({4, 0.5})));
}

TEST(AveragerTest, DoesNotOverflowANarrowType) {
  Averager averager;
  for (const char* worker : {"a", "b"})
    ASSERT_OK(averager.Add(worker, {{"w", Floats({40000}).to(at::kHalf)}}));
  const at::Tensor mean = averager.Mean()->at("w");
  EXPECT_EQ(mean.scalar_type(), at::kHalf);
  EXPECT_TRUE(Equal(mean, Floats({40000})));
}

TEST(AveragerTest, ARefusedWorkerIsNamedAndChangesNothing) {
  Averager averager;
  EXPECT_EQ(averager.Mean().status().code(), absl::StatusCode::kFailedPrecondition);
  const at::Tensor one = Floats({1});
  const at::Tensor nine = Floats({9});
  ASSERT_OK(averager.Add("a", {{"v", one}, {"w", one}}));
  EXPECT_THAT(averager.Add("b", {{"v", nine}}), IsInvalid(R"(worker "b": tensor "w" is missing)"));
  EXPECT_THAT(averager.Add("b", {{"v", nine}, {"w", nine}, {"x", nine}}),
              IsInvalid(R"("x" is extra)"));
  EXPECT_THAT(averager.Add("b", {{"v", nine}, {"w", Floats({1, 2})}}),
              IsInvalid(R"("w" is float32 [2])"));
  EXPECT_THAT(averager.Add("b", {{"v", nine}, {"w", Floats({kNan})}}),
              IsInvalid(R"("w" holds a NaN)"));
  EXPECT_THAT(averager.Add("b", {{"v", nine}, {"w", nine}}, -1), IsInvalid("weight"));
  EXPECT_TRUE(Equal(averager.Mean()->at("v"), one));
}

TEST(NormTest, SumsInDoubleOnEveryPath) {
  const at::Tensor large = Floats({1e20F, 1, 1});
  for (const at::Tensor& tensor :
       {large, testing::Strided(large), large.to_sparse(), large.to(testing::FakeDevice(1))}) {
    EXPECT_DOUBLE_EQ(Norm({{"w", tensor}}).value(), 1e20F);
  }
  EXPECT_NEAR(Norm({{"w", at::full({10'000'000}, 0.5F)}}).value(), std::sqrt(2.5e6), 1e-9);
  EXPECT_EQ(Norm({{"a", Floats({3})}, {"b", Floats({4}).to(at::kHalf)}, {"absent", {}}}).value(),
            5);
  EXPECT_THAT(Norm({{"n", Floats({1}).to(at::kInt)}}), IsInvalid(R"("n" is int32)"));
}

TEST(NormTest, HasTheSameBitsForAnyThreadsAndVectors) {
  const TensorMap tensors = {{"a", Random({100'003}, 1)}, {"b", Random({21}, 2)}};
  const double expected = Norm(tensors).value();
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const int threads : {1, 3}) {
      at::set_num_threads(threads);
      EXPECT_EQ(Norm(tensors).value(), expected);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(ClipTest, ScalesAllTogetherOrEachAlone) {
  TensorMap tensors = {{"a", Floats({3})}, {"absent", {}}, {"b", Floats({4})}};
  EXPECT_EQ(ClipByNorm(tensors, 10).value(), 5);
  EXPECT_TRUE(Equal(tensors["a"], Floats({3})));
  EXPECT_EQ(ClipByNorm(tensors, 1).value(), 5);
  EXPECT_TRUE(Near(Merge({tensors["a"], tensors["b"]}).value(), Floats({0.6F, 0.8F}), 1e-6));
  ASSERT_OK(ClipByNorm(tensors, 0.7, ClipScope::kEachAlone));
  EXPECT_TRUE(Near(Merge({tensors["a"], tensors["b"]}).value(), Floats({0.6F, 0.7F}), 2e-6));
}

TEST(ClipTest, ARefusalChangesNothing) {
  const TensorMap tensors = {{"a", Floats({3})}, {"b", Floats({kInfinity})}};
  EXPECT_THAT(ClipByNorm(tensors, 1), IsInvalid(R"("b" is not finite)"));
  for (const double bad : {0.0, -1.0, std::nan("")})
    EXPECT_THAT(ClipByNorm(tensors, bad), IsInvalid("above 0"));
  EXPECT_TRUE(Equal(tensors.at("a"), Floats({3})));
}

TEST(PrecisionTest, Float16Saturates) {
  const at::Tensor values = Floats({1e6F, -kInfinity, 0.5F, kNan});
  for (const at::ScalarType from : {at::kFloat, at::kDouble, at::kBFloat16}) {
    EXPECT_TRUE(Equal(ReducePrecision(values.to(from), at::kHalf).value(),
                      Floats({65504, -65504, 0.5F, kNan})));
  }
}

TEST(PrecisionTest, RoundsToNearestAndRefusesOtherTypes) {
  EXPECT_TRUE(Equal(ReducePrecision(Floats({1.005F, 1.003F}), at::kBFloat16).value(),
                    Floats({1.0078125F, 1})));
  EXPECT_EQ(ReducePrecision(Floats({1}).to(at::kDouble), at::kFloat)->scalar_type(), at::kFloat);
  EXPECT_THAT(ReducePrecision(Floats({1}).to(at::kLong), at::kHalf), IsInvalid("int64"));
  EXPECT_THAT(ReducePrecision(Floats({1}), at::kDouble), IsInvalid("not to float64"));
}

}  // namespace
}  // namespace gradwire
