#include "cc/codec/compressed_tensor.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/codec/codecs.h"
#include "cc/codec/segment.h"
#include "cc/testing/codecs.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire::testing {
namespace {

using proto::Segment;

// As one who lies would send it, with the right checksum.
absl::StatusOr<at::Tensor> DecodeSealed(proto::CompressedTensor message) {
  message.set_crc32c(ChecksumOf(message));
  return Decompress(message.SerializeAsString());
}

// Of 100 elements, with the only segment changed by `edit`.
absl::StatusOr<at::Tensor> Edited(absl::string_view spec, absl::FunctionRef<void(Segment&)> edit) {
  proto::CompressedTensor message = MessageOf(spec, Random({100}, 1));
  edit(*message.mutable_segments(0));
  return DecodeSealed(message);
}

void SetByte(Segment& segment, size_t index, char byte) {
  std::string values(segment.values());
  values.at(index) = byte;
  segment.set_values(values);
}

TEST(CompressTest, RefusesWhatIsNotADenseFloatingTensor) {
  EXPECT_THAT(Compress(*Exact(), at::Tensor()), IsInvalid("undefined"));
  EXPECT_THAT(Compress(*Exact(), at::zeros({2}, at::kInt)), IsInvalid("must be float32"));
  EXPECT_THAT(Compress(*Exact(), Floats({1, 0}).to_sparse()), IsInvalid("dense"));
}

TEST(CompressTest, RefusesAResidualThatDoesNotFit) {
  for (at::Tensor residual : {at::zeros({3}), at::zeros({2}, at::kInt), at::zeros({2}).to_sparse(),
                              Floats({3e38, 3e38})}) {
    EXPECT_THAT(Compress(*Exact(), Floats({1, 3e38}), 0, &residual), IsInvalid("the residual"));
  }
}

TEST(DecompressTest, FindsEveryTruncationAndEveryFlippedBit) {
  for (const char* spec : {"topk:0.1", "topk:0.5,values=int4", "randomk:0.1", "qsgd:4", "sign"}) {
    const std::string bytes = Encoded(spec, Random({4, 25}, 1));
    for (size_t i = 0; i < bytes.size(); ++i) {
      EXPECT_FALSE(Decompress(bytes.substr(0, i)).ok()) << spec << " cut at " << i;
      for (int bit = 0; bit < 8; ++bit) {
        std::string damaged = bytes;
        damaged[i] = static_cast<char>(damaged[i] ^ 1 << bit);
        EXPECT_FALSE(Decompress(damaged).ok()) << spec << " byte " << i << " bit " << bit;
      }
    }
  }
}

TEST(DecompressTest, RefusesAShapeOrTypeThatDoesNotFit) {
  const auto with_shape = [](const std::vector<int64_t>& shape) {
    proto::CompressedTensor message = MessageOf("threshold:1", at::zeros({100}));
    message.mutable_shape()->Assign(shape.begin(), shape.end());
    return DecodeSealed(message);
  };
  EXPECT_THAT(with_shape({int64_t{1} << 50}), IsInvalid("17179869184 segments, but there are 1"));
  EXPECT_THAT(with_shape({(int64_t{1} << 48) + 100}), IsInvalid("segments"));
  EXPECT_THAT(with_shape({int64_t{1} << 40, int64_t{1} << 40}), IsInvalid("overflows"));
  EXPECT_THAT(with_shape({-10, -10}), IsInvalid("negative"));
  EXPECT_THAT(with_shape({0}), IsInvalid("0 segments"));
  EXPECT_THAT(with_shape(std::vector<int64_t>(65, 1)), IsInvalid("65 dimensions"));

  proto::CompressedTensor message = MessageOf("exact", Floats({1}));
  message.set_type(proto::ELEMENT_TYPE_INT32);
  EXPECT_THAT(DecodeSealed(message), IsInvalid("cannot be int32"));
}

TEST(DecompressTest, AShortMessageOfManyZerosIsHeldToTheLimit) {
  const std::string bytes = Encoded("topk:0.01", at::zeros({4, kSegmentSize}));
  EXPECT_OK(Decompress(bytes, {1 << 20}));
  EXPECT_THAT(Decompress(bytes, {(1 << 20) - 1}),
              FailsWith(absl::StatusCode::kResourceExhausted, "max_bytes"));
}

TEST(DecompressTest, RefusesBadPositions) {
  // One position among 100 has six low bits, and then its high part in unary.
  const auto with_gaps = [](const std::string& gaps) {
    return Edited("topk:0.01", [&](Segment& s) { s.set_gaps(gaps); });
  };
  EXPECT_NE(with_gaps("\x23\x02").value()[99].item<float>(), 0);
  EXPECT_THAT(with_gaps("\x24\x02"), IsInvalid("segment 0: position 100 is beyond its 100"));
  EXPECT_THAT(with_gaps("\x01\x03"), IsInvalid("2 gaps, but its count is 1"));
  for (const char* gaps : {"", "\x01", "\x41\x01", "\x01\x01\x01"}) {
    EXPECT_THAT(with_gaps(gaps), IsInvalid("wrong length"));
  }
  EXPECT_THAT(Edited("topk:0.01", [](Segment& s) { s.set_count(0); }), IsInvalid("count is 0"));
  EXPECT_THAT(Edited("randomk:0.1", [](Segment& s) { s.set_count(101); }), IsInvalid("101 values"));
  EXPECT_THAT(Edited("fp16", [](Segment& s) { s.set_count(1); }), IsInvalid("no positions"));
  // No coding can name a position twice. The nearest is a count above the positions.
  EXPECT_THAT(Edited("topk:0.5", [](Segment& s) { s.set_count(51); }), IsInvalid("50 ones"));
  EXPECT_THAT(Edited("topk:0.5", [](Segment& s) { s.mutable_bitmap()->back() = '\x10'; }),
              IsInvalid("does not have 100 bits"));
}

TEST(DecompressTest, RefusesWrongLengthsInEveryFormat) {
  for (const char* spec : {"exact", "fp16", "bf16", "int8", "int4", "sign", "qsgd:4", "topk:0.1"}) {
    EXPECT_THAT(Edited(spec, [](Segment& s) { s.set_values(std::string(s.values()) + '\0'); }),
                IsInvalid("its values have"));
    EXPECT_THAT(Edited(spec, [](Segment& s) { s.set_values(std::string(s.values()).substr(1)); }),
                IsInvalid("its values have"));
    EXPECT_THAT(Edited(spec, [](Segment& s) { s.mutable_scales()->append(4, '\0'); }),
                IsInvalid("its scales have"));
  }
  EXPECT_THAT(Edited("sign", [](Segment& s) { SetByte(s, 12, '\x10'); }), IsInvalid("to spare"));
}

TEST(DecompressTest, RefusesBadLevels) {
  EXPECT_THAT(Edited("qsgd:4", [](Segment& s) { s.set_levels(0); }), IsInvalid("0 levels"));
  EXPECT_THAT(Edited("qsgd:4", [](Segment& s) { s.set_levels(32768); }), IsInvalid("32768 levels"));
  EXPECT_THAT(Edited("qsgd:3", [](Segment& s) { SetByte(s, 0, 6); }), IsInvalid("level 4 of 3"));
  EXPECT_THAT(Edited("qsgd:4", [](Segment& s) { s.set_bucket(0); }), IsInvalid("first bucket"));
  EXPECT_THAT(Edited("qsgd:4", [](Segment& s) { s.set_bucket_offset(500); }), IsInvalid("scales"));
  EXPECT_OK(Edited("qsgd:4", [](Segment& s) { s.set_bucket(~uint64_t{0}); }));
}

TEST(DecompressTest, RefusesWhatIsNotFiniteOrNotKnown) {
  const auto all_ones = [](Segment& s) { s.set_values(std::string(s.values().size(), '\xFF')); };
  for (const char* spec : {"exact", "fp16", "bf16", "topk:0.1"}) {
    EXPECT_THAT(Edited(spec, all_ones), IsInvalid("NaN")) << spec;
  }
  for (const char* spec : {"int8", "int4", "sign", "qsgd:4"}) {
    EXPECT_THAT(Edited(spec, [](Segment& s) { s.mutable_scales()->replace(0, 4, 4, '\xFF'); }),
                IsInvalid("not finite"));
  }
  EXPECT_THAT(Edited("fp16", [](Segment& s) { s.set_format(static_cast<Segment::Format>(8)); }),
              IsInvalid("unknown format 8"));
}

TEST(DecompressTest, AValueTooLargeForTheTypeBecomesItsLargest) {
  proto::CompressedTensor message = MessageOf("exact", Floats({-1}).to(at::kDouble).mul(1e300));
  message.set_type(proto::ELEMENT_TYPE_FLOAT32);
  EXPECT_EQ(DecodeSealed(message).value().item<float>(), std::numeric_limits<float>::lowest());
  message.set_type(proto::ELEMENT_TYPE_FLOAT16);
  EXPECT_EQ(DecodeSealed(message).value().item<float>(), -65504);
}

}  // namespace

}  // namespace gradwire::testing
