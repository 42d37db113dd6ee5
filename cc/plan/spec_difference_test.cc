#include "cc/plan/spec_difference.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <string>

#include "proto/cluster.pb.h"

namespace gradwire {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

proto::JobSpec Spec(const std::string& text) {
  proto::JobSpec spec;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &spec));
  return spec;
}

std::string Difference(const proto::JobSpec& first, const proto::JobSpec& second) {
  return SpecDifference(first, 0, second, 3);
}

// What a later release might send.
template <class Message>
void AddUnknownField(Message& message, int value) {
  message.mutable_unknown_fields()->AddVarint(999, value);
}

TEST(SpecDifferenceTest, NamesASettingWithBothValues) {
  EXPECT_EQ(Difference(Spec("seed: 7 outer_rate: nan"), Spec("outer_rate: nan")),
            "the setting seed is 7 on worker 0 and 0 on worker 3");
  EXPECT_EQ(Difference(Spec(""), Spec("clip_global_norm: 0")),
            "the setting clip_global_norm is absent on worker 0 and 0 on worker 3");
  EXPECT_EQ(Difference(Spec("seed: 7"), Spec("seed: 7")), "");
}

TEST(SpecDifferenceTest, OneTensorMoreIsOneDifference) {
  EXPECT_EQ(
      Difference(Spec("tensors {name: 'b'} tensors {name: 'c'}"),
                 Spec("tensors {name: 'a' shape: [2, 3]} tensors {name: 'b'} tensors {name: 'c'}")),
      "tensor \"a\" is absent on worker 0 and trained ? [2, 3] on worker 3");
}

TEST(SpecDifferenceTest, TheOrderAndTheNumberOfTensorsCount) {
  const proto::JobSpec spec = Spec("tensors {name: 'a'} tensors {name: 'b'}");
  EXPECT_THAT(Difference(spec, Spec("tensors {name: 'b'} tensors {name: 'a'}")),
              HasSubstr("tensors[0] is name: \"a\" on worker 0 and name: \"b\" on worker 3"));
  EXPECT_EQ(Difference(spec, Spec("tensors {name: 'a'} tensors {name: 'b'} tensors {name: 'b'}")),
            "the setting tensors[2] is absent on worker 0 and name: \"b\" on worker 3");
}

TEST(SpecDifferenceTest, AFieldThatThisReleaseDoesNotKnowCountsAtAnyDepth) {
  const proto::JobSpec spec = Spec("tensors {name: 'a'} optimizer {sgd {}}");
  proto::JobSpec newer = spec;
  AddUnknownField(newer, 5);
  EXPECT_THAT(Difference(spec, newer),
              HasSubstr("does not know is absent on worker 0 and 999: 5 on worker 3"));
  newer = spec;
  AddUnknownField(*newer.mutable_tensors(0), 5);
  EXPECT_THAT(Difference(spec, newer), AllOf(HasSubstr("tensors[0]"), HasSubstr("999: 5")));
  newer = spec;
  AddUnknownField(*newer.mutable_optimizer()->mutable_sgd(), 5);
  EXPECT_THAT(Difference(newer, spec), AllOf(HasSubstr("optimizer"), HasSubstr("999: 5")));
}

}  // namespace
}  // namespace gradwire
