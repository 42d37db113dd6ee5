#include "cc/optim/optimizer_proto.h"

#include <gtest/gtest.h>

#include <variant>

namespace gradwire {
namespace {

// Gives every field of the schema a value of its own, and expects it back.
TEST(OptimizerProtoTest, TheSchemaAndTheAlgorithmsHaveTheSameSettings) {
  const auto& choices = *proto::OptimizerSpec::descriptor()->FindOneofByName("algorithm");
  ASSERT_EQ(choices.field_count(), std::variant_size_v<decltype(Optimizer::algorithm)>);
  for (int i = 0; i < choices.field_count(); ++i) {
    proto::OptimizerSpec spec;
    spec.set_rescale(2);
    auto& settings =
        *proto::OptimizerSpec::GetReflection()->MutableMessage(&spec, choices.field(i));
    for (int j = 0; j < settings.GetDescriptor()->field_count(); ++j) {
      const auto* field = settings.GetDescriptor()->field(j);
      field->type() == google::protobuf::FieldDescriptor::TYPE_BOOL
          ? settings.GetReflection()->SetBool(&settings, field, true)
          : settings.GetReflection()->SetDouble(&settings, field, 0.125 * (j + 1));
    }
    EXPECT_EQ(OptimizerToProto(OptimizerFromProto(spec).value()).SerializeAsString(),
              spec.SerializeAsString())
        << choices.field(i)->name();
  }
}

TEST(OptimizerProtoTest, RefusesAMessageWithNoAlgorithm) {
  EXPECT_TRUE(absl::IsInvalidArgument(OptimizerFromProto({}).status()));
}

}  // namespace
}  // namespace gradwire
