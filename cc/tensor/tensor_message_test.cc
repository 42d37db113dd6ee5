#include "cc/tensor/tensor_message.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "cc/testing/fake_devices.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "cc/testing/wire.h"
#include "proto/tensor.pb.h"

namespace gradwire::testing {
namespace {

at::Tensor RoundTrip(const at::Tensor& tensor) {
  return DeserializeTensor(SerializeTensor(tensor).value()).value();
}

absl::Status ReadLie(int type, const std::vector<int64_t>& shape, const std::string& data) {
  proto::Tensor message;
  message.set_type(static_cast<proto::ElementType>(type));
  message.mutable_shape()->Assign(shape.begin(), shape.end());
  message.set_data(data);
  return DeserializeTensor(Seal(message)).status();
}

TEST(TensorMessage, MatchesTheStoredSamplesBothWays) {
  for (const auto& [name, tensor] : SampleTensors()) {
    const std::string stored = FileContents("tests/samples/" + name + ".pb");
    EXPECT_EQ(SerializeTensor(tensor).value(), stored) << name;
    EXPECT_TRUE(SameBits(DeserializeTensor(stored).value(), tensor)) << name;
  }
}

TEST(TensorMessage, IsWhatProtobufWritesForATensorOfManyBlocks) {
  const at::Tensor tensor = Random({3, 250'007}, 1);
  const std::string bytes = SerializeTensor(tensor).value();
  proto::Tensor message;
  ASSERT_TRUE(message.ParseFromString(bytes));
  EXPECT_TRUE(Seal(message) == bytes);
  EXPECT_TRUE(SameBits(DeserializeTensor(bytes).value(), tensor));
}

TEST(TensorMessage, ParsingDoesNotCopyTheData) {
  const std::string bytes = SerializeTensor(Random({100'000}, 1)).value();
  const proto::Tensor message = ParseTensorMessage(bytes).value();
  size_t shared = 0;
  for (const absl::string_view piece : message.data().Chunks()) {
    if (piece.data() >= bytes.data() && piece.data() < bytes.data() + bytes.size()) {
      shared += piece.size();
    }
  }
  EXPECT_GT(shared, 399'000);
}

TEST(TensorMessage, StoresViewsByTheirValues) {
  const TensorMap samples = SampleTensors();
  const at::Tensor large = Random({3, 700, 500}, 2);
  std::vector<at::Tensor> views = {
      large.permute({2, 0, 1}), large.transpose(1, 2),      large.slice(2, 1, 500, 2),
      large.select(0, 1),       large[0][0][0].expand({9}), samples.at("complex64").conj(),
      large._neg_view(),        Strided(samples.at("nan")),
  };
  for (const auto& [name, tensor] : samples) {
    views.push_back(tensor.reshape({-1, 1}).expand({-1, 2}).t());
  }
  for (const at::Tensor& view : views) EXPECT_TRUE(SameBits(RoundTrip(view), view)) << view.sizes();
}

TEST(TensorMessage, KeepsEveryBitPatternOfTheShortFloats) {
  const at::Tensor patterns = at::empty({256, 256}, at::kShort);
  for (int i = 0; i < 65536; ++i) patterns.data_ptr<int16_t>()[i] = static_cast<int16_t>(i);
  for (const at::ScalarType type : {at::kHalf, at::kBFloat16}) {
    EXPECT_TRUE(SameBits(RoundTrip(patterns.view(type)).view(at::kShort), patterns));
    EXPECT_TRUE(SameBits(RoundTrip(patterns.view(type).t()).view(at::kShort), patterns.t()));
  }
}

TEST(TensorMessage, LeavesGradientsBehind) {
  const at::Tensor weight = Trainable(Random({4, 3}, 3), Random({4, 3}, 4));
  for (const at::Tensor& tensor : {weight, weight.t()}) {
    const at::Tensor copy = RoundTrip(tensor);
    EXPECT_TRUE(SameBits(copy, tensor));
    EXPECT_FALSE(copy.requires_grad());
  }
}

TEST(TensorMessage, ReadsATensorOnAnotherDevice) {
  const at::Tensor tensor = Random({3, 100'000}, 5);
  EXPECT_TRUE(SameBits(RoundTrip(tensor.to(FakeDevice(1))), tensor));
}

TEST(TensorMessage, WritesAnyTrueByteAsOne) {
  const at::Tensor bytes = Floats({0, 2, 255}).to(at::kByte);
  EXPECT_TRUE(Equal(RoundTrip(bytes.view(at::kBool)).view(at::kByte), Floats({0, 1, 1})));
}

TEST(TensorMessage, RefusesWhatItCannotStore) {
  EXPECT_THAT(SerializeTensor({}), IsInvalid("undefined"));
  EXPECT_THAT(SerializeTensor(Floats({1}).to_sparse()), IsInvalid("dense"));
  EXPECT_THAT(SerializeTensor(at::zeros({1}, at::kComplexDouble)), IsInvalid("ComplexDouble"));
  EXPECT_THAT(SerializeTensor(Floats({1}).expand({1 << 29})), IsInvalid("as a tensor file"));
  std::string small(3, '\0');
  EXPECT_THAT(SerializeTensorTo(Floats({1}), absl::MakeSpan(small)), IsInvalid("not 3"));
}

TEST(TensorMessage, FindsEveryFlippedBitAndTruncation) {
  for (const auto& [name, tensor] : SampleTensors()) {
    const std::string good = SerializeTensor(tensor).value();
    for (size_t bit = 0; bit < 8 * good.size(); ++bit) {
      std::string bad = good;
      bad[bit / 8] = static_cast<char>(bad[bit / 8] ^ 1 << bit % 8);
      EXPECT_TRUE(IsRefusal(DeserializeTensor(bad).status())) << name << ", bit " << bit;
    }
    for (size_t size = 0; size < good.size(); ++size) {
      EXPECT_TRUE(IsRefusal(DeserializeTensor(good.substr(0, size)).status())) << name << size;
    }
  }
}

TEST(TensorMessage, NamesEachLie) {
  constexpr int kFloat = proto::ELEMENT_TYPE_FLOAT32;
  constexpr int64_t kHuge = int64_t{1} << 40;
  EXPECT_THAT(ReadLie(kFloat, {kHuge}, "four"), IsInvalid("but the message has 4"));
  EXPECT_THAT(ReadLie(kFloat, {}, "eight..."), IsInvalid("calls for 4 bytes"));
  EXPECT_THAT(ReadLie(kFloat, {kHuge, kHuge}, ""), IsInvalid("overflows"));
  EXPECT_THAT(ReadLie(kFloat, {0, kHuge, kHuge}, ""), IsInvalid("overflows"));
  EXPECT_THAT(ReadLie(kFloat, {-1, -1}, "four"), IsInvalid("negative"));
  EXPECT_THAT(ReadLie(kFloat, std::vector<int64_t>(65, 1), "four"), IsInvalid("65 dimensions"));
  EXPECT_THAT(ReadLie(99, {}, "four"), IsInvalid("type number 99"));
  EXPECT_THAT(ReadLie(proto::ELEMENT_TYPE_BOOL, {}, "\2"), IsInvalid("neither 0 nor 1"));
  EXPECT_THAT(DeserializeTensor(FileContents("tests/samples/string.pb")), IsInvalid("strings"));
}

TEST(TensorMessage, KeepsToTheLimit) {
  const std::string bytes = SerializeTensor(Floats({1, 2})).value();
  EXPECT_OK(DeserializeTensor(bytes, {.max_bytes = 8}));
  EXPECT_THAT(DeserializeTensor(bytes, {.max_bytes = 7}),
              FailsWith(absl::StatusCode::kResourceExhausted, "max_bytes"));
}

}  // namespace
}  // namespace gradwire::testing
