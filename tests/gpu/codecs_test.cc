// The codecs on a card, against the same codecs on the host.

#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "cc/algorithm/arrays.h"
#include "cc/codec/codec_spec.h"
#include "cc/codec/device_encoding.h"
#include "cc/device/bucket.h"
#include "cc/testing/tensors.h"
#include "tests/gpu/cards.h"

namespace gradwire::testing {
namespace {

struct Encoded {
  std::vector<proto::Segment> segments;
  at::Tensor remainder;
  at::Tensor decoded;
};

Encoded EncodeOn(at::Device device, const std::string& spec, const at::Tensor& values,
                 bool feedback) {
  const at::Tensor x = values.to(device);
  TensorEncodeOptions options{/*key=*/0x123456789ABCDEF, /*contract=*/feedback};
  if (feedback) {
    options.addend = values.flip(0).mul(0.5).to(device);
    options.remainder = at::zeros_like(x);
  }
  const auto segments = EncodeTensor(*ParseCodec(spec).value(), x, options);
  if (!segments) throw std::runtime_error("finite values were refused");
  Encoded encoded{*segments, options.remainder, at::zeros_like(x)};
  AddSegments(encoded.segments, 1, encoded.decoded);
  return encoded;
}

void ExpectSameBytes(const std::string& spec, const at::Tensor& values, bool feedback) {
  SCOPED_TRACE(::testing::Message()
               << spec << " of " << values.numel() << (feedback ? " with feedback" : ""));
  const Encoded host = EncodeOn(at::kCPU, spec, values, feedback);
  const Encoded card = EncodeOn(Card(), spec, values, feedback);
  ASSERT_EQ(card.segments.size(), host.segments.size());
  for (size_t i = 0; i < host.segments.size(); ++i)
    ASSERT_TRUE(card.segments[i].SerializeAsString() == host.segments[i].SerializeAsString())
        << "segment " << i;
  EXPECT_TRUE(Equal(card.decoded, host.decoded));
  if (feedback) {
    EXPECT_TRUE(Equal(card.remainder, host.remainder));
  }
}

constexpr int64_t kSize = 2 * 65536 + 777;

std::vector<at::Tensor> Inputs() {
  const at::Tensor noise = Random({kSize}, 1);
  const at::Tensor gaps = noise.clone();
  gaps.narrow(0, 65000, 66400).zero_();
  // Whole numbers make many ties.
  return {noise, noise.mul(3).round(), noise.mul(1e5),
          gaps,  at::zeros({kSize}),   Random({65536}, 2)};
}

// They have nothing to do with the optimizer's pass.
class Codecs : public CardTest {};
INSTANTIATE_TEST_SUITE_P(, Codecs, ::testing::Values(false), NameOfPass);

TEST_P(Codecs, GiveTheBytesOfTheHost) {
  for (const char* spec : {"topk:0.01", "topk:0.6", "topk:1", "topk:0.01,values=bf16",
                           "topk:0.1,values=int8", "threshold:1.5", "threshold:2,values=sign",
                           "randomk:0.05", "randomk:1", "randomk:0.3,values=fp16", "fp16", "bf16",
                           "int8", "int4", "qsgd:4,norm=max", "qsgd:200,norm=max,bucket=1024"}) {
    for (const at::Tensor& values : Inputs()) {
      for (const bool feedback : {false, true}) ExpectSameBytes(spec, values, feedback);
    }
  }
}

// A norm that rounds otherwise can move a value to the next level.
TEST_P(Codecs, ThoseThatSumComeNearAndLoseNothing) {
  for (const char* spec : {"sign", "qsgd:4", "qsgd:16,norm=1"}) {
    SCOPED_TRACE(spec);
    for (const at::Tensor& values : Inputs()) {
      const Encoded host = EncodeOn(at::kCPU, spec, values, /*feedback=*/true);
      const Encoded card = EncodeOn(Card(), spec, values, /*feedback=*/true);
      const at::Tensor decoded = card.decoded.cpu();
      EXPECT_LE(decoded.isclose(host.decoded).logical_not().sum().item<int64_t>(), 2);
      EXPECT_TRUE(Equal(card.remainder, values.add(values.flip(0), 0.5).sub(decoded)));
    }
  }
}

TEST_P(Codecs, TakeTensorsOfSeveralBuckets) {
  const at::Tensor values = Random({kBucketElements + kSize}, 3).mul(100).round();
  for (const char* spec : {"topk:0.01", "randomk:0.01", "int8"})
    ExpectSameBytes(spec, values, /*feedback=*/true);
}

TEST_P(Codecs, RefuseWhatIsNotFinite) {
  for (const float bad :
       {std::numeric_limits<float>::quiet_NaN(), -std::numeric_limits<float>::infinity()}) {
    const at::Tensor values = Random({kSize}, 1);
    values[kSize - 1].fill_(bad);
    EXPECT_FALSE(EncodeTensor(*ParseCodec("topk:0.01").value(), values.to(Card()), {}).has_value());
  }
}

}  // namespace
}  // namespace gradwire::testing
