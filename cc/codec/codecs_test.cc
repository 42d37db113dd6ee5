// What each codec does beyond the contract.

#include "cc/testing/codecs.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/codec/codec_spec.h"
#include "cc/codec/codecs.h"
#include "cc/codec/compressed_tensor.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/positions.h"
#include "cc/codec/share.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire::testing {
namespace {

constexpr int64_t kLong = 2 * kSegmentSize + 1003;

int64_t Kept(const at::Tensor& tensor) { return tensor.count_nonzero().item<int64_t>(); }

TEST(ShareTest, CountsInDecimal) {
  const auto k = [](size_t size, double share) { return Share::Of(share).value().Times(size); };
  EXPECT_EQ(k(50, 0.3), 15);
  EXPECT_EQ(k(100, 0.07), 7);
  EXPECT_EQ(k(3000, 0.001), 3);
  EXPECT_EQ(k(3001, 0.001), 4);
  EXPECT_EQ(k(10, 0.1F), 1);
  EXPECT_EQ(k(10, 1e-300), 1);
  EXPECT_EQ(k(0, 0.5), 0);
  EXPECT_EQ(k(7, 1), 7);
  EXPECT_EQ(k(size_t{100} << 56, 0.07), size_t{7} << 56);
}

void ExpectTopKIsAStableSort(const at::Tensor& values) {
  const at::Tensor order =
      std::get<1>(values.abs().sort(std::optional(true), /*dim=*/0, /*descending=*/true));
  for (const double share : {1e-9, 0.001, 0.01, 0.3, 0.97, 1.0}) {
    const auto k = static_cast<int64_t>(Share::Of(share).value().Times(values.numel()));
    const at::Tensor expected = values.clone().index_fill_(0, order.slice(0, k), 0);
    EXPECT_TRUE(RoundTrip(absl::StrCat("topk:", share), values).equal(expected))
        << share << " of " << values.numel();
  }
}

TEST(TopKTest, FusedFeedbackEqualsAddingFirst) {
  // The second is large enough to be written past the cache.
  for (const int64_t size : {kLong, (int64_t{1} << 22) + 77}) {
    const CodecPtr codec = ParseCodec("topk:0.01,values=bf16").value();
    const at::Tensor values = Random({size}, 1);
    at::Tensor residual = Random({size}, 2);
    const at::Tensor sum = values.add(residual);
    const std::string bytes = Compress(*codec, values, 0, &residual).value();
    EXPECT_EQ(bytes, Compress(*codec, sum, 0).value());
    EXPECT_TRUE(residual.equal(sum.sub(Decompress(bytes).value())));
  }
}

TEST(TopKTest, IsAStableSortByMagnitude) {
  for (const int64_t size : std::vector<int64_t>{2, 31, 64, 65, 1000, 65536, kLong}) {
    const at::Tensor noise = Random({size}, size);
    ExpectTopKIsAStableSort(noise);
    ExpectTopKIsAStableSort(noise.sign());
    ExpectTopKIsAStableSort((noise * 2).round());
    ExpectTopKIsAStableSort((noise - 3).relu());
    ExpectTopKIsAStableSort((noise * 15).exp());
    ExpectTopKIsAStableSort(noise * 1e-6 + 1);
    ExpectTopKIsAStableSort(at::arange(size, at::kFloat));
  }
}

TEST(TopKTest, DoesNotDependOnItsSample) {
  for (const double factor : {1e6, 1e-6}) {
    const at::Tensor values = Random({kLong}, 1);
    // These are the places that the codec samples, and some more.
    SplitMix random(kLong);
    for (int i = 0; i < 1000; ++i) values[static_cast<int64_t>(random.Below(kLong))].mul_(factor);
    ExpectTopKIsAStableSort(values);
  }
}

TEST(TopKTest, WarmsUpFromAQuarter) {
  const at::Tensor values = Random({10000}, 1);
  for (const auto& [warm_up, count] : {std::pair{0.0, 2500}, {0.5, 500}, {1.0, 100}}) {
    const auto segments =
        EncodeSegments(*ParseCodec("topk:0.01").value(), Reals(values), {0, false, warm_up});
    EXPECT_EQ(segments.value_or(std::vector<proto::Segment>()).at(0).count(), count);
  }
}

TEST(TopKTest, AnIndexCostsLittleMoreThanItsEntropy) {
  const at::Tensor values = Random({kSegmentSize}, 1);
  const proto::Segment sparse = MessageOf("topk:0.01", values).segments(0);
  EXPECT_LT(8.0 * static_cast<double>(sparse.gaps().size()) / sparse.count(), 8.2);
  EXPECT_EQ(MessageOf("topk:0.5", values).segments(0).bitmap().size(), kSegmentSize / 8);
}

TEST(ThresholdTest, KeepsWhatIsStrictlyAbove) {
  EXPECT_TRUE(Equal(RoundTrip("threshold:2", Floats({2, -2, 2.0000002, -3, 1, 0})),
                    Floats({0, 0, 2.0000002, -3, 0, 0})));
  const at::Tensor values = Random({kLong}, 1);
  EXPECT_TRUE(Equal(RoundTrip("threshold:1.5", values), values * (values.abs() > 1.5)));
}

TEST(RandomKTest, KeepsExactlyKScaledExceptUnderFeedback) {
  const at::Tensor values = at::arange(1, 200001, at::kFloat);
  for (const double share : {0.01, 0.5, 0.8}) {
    const std::string spec = absl::StrCat("randomk:", share);
    const at::Tensor scaled = RoundTrip(spec, values);
    EXPECT_EQ(Kept(scaled), std::lround(200000 * share));
    EXPECT_TRUE(Near(scaled, values * (scaled != 0) / share, 1e-6));
    at::Tensor residual;
    EXPECT_TRUE(Equal(RoundTrip(spec, values, 0, &residual), values * (scaled != 0)));
  }
}

TEST(RandomKTest, EverySubsetIsEquallyLikely) {
  std::map<float, int> counts;
  for (int seed = 0; seed < 4000; ++seed) {
    ++counts[RoundTrip("randomk:0.4", Floats({1, 2, 4, 8, 16}), seed).sum().item<float>()];
  }
  EXPECT_EQ(counts.size(), 10);
  for (const auto& [subset, count] : counts) EXPECT_NEAR(count, 400, 4 * 19) << subset;
}

TEST(RandomKTest, AShortSegmentGetsAHypergeometricShare) {
  constexpr int kDraws = 400;
  const at::Tensor values = at::ones({kSegmentSize + 1000});
  for (const double share : {0.1, 0.9}) {
    double sum = 0;
    double squares = 0;
    for (int seed = 0; seed < kDraws; ++seed) {
      const at::Tensor decoded = RoundTrip(absl::StrCat("randomk:", share), values, seed);
      const double excess = static_cast<double>(Kept(decoded.slice(0, -1000))) - 1000 * share;
      sum += excess;
      squares += excess * excess;
    }
    EXPECT_NEAR(sum / kDraws, 0, 2);
    EXPECT_NEAR(squares / kDraws, 88.6, 25);
  }
}

at::Tensor Quantized(const QsgdOptions& options, const at::Tensor& values) {
  return Decompress(Compress(*Qsgd(options).value(), values).value()).value();
}

at::Tensor AsArtemis(const std::vector<float>& values, int64_t bucket = 512) {
  const at::Generator generator = at::detail::createCPUGenerator(10);
  const auto draw = [&](absl::Span<float> out) {
    for (float& each : out) each = at::rand({1}, generator).item<float>();
  };
  return Quantized({1, 2, bucket, draw}, Floats(values));
}

TEST(QsgdTest, MatchesTheArtemisVectorsBitForBit) {
  EXPECT_TRUE(
      Equal(AsArtemis({1, 2, 3, 4, 11, 2, 30, 4, 8, 1}, 4),
            Floats({0, 0, 0, 5.4772257805, 0, 0, 32.2645301819, 32.2645301819, 8.0622577667, 0})));
  EXPECT_TRUE(Equal(AsArtemis({10, 1, 0, 10}), Floats({14.1774473190, 0, 0, 14.1774473190})));
  EXPECT_TRUE(Equal(AsArtemis({5, 10, 5, 0}), Floats({0, 12.2474489212, 0, 0})));
}

TEST(QsgdTest, AZeroBucketDrawsNothing) {
  EXPECT_TRUE(
      Equal(AsArtemis({0, 0, 0, 0, 5, 10, 5, 0}, 4), Floats({0, 0, 0, 0, 0, 12.2474489212, 0, 0})));
}

TEST(QsgdTest, ATensorShorterThanABucketIsOneVector) {
  const at::Tensor values = Random({10, 10}, 1);
  const at::Tensor decoded = RoundTrip("qsgd:1", values);
  EXPECT_TRUE(Equal(decoded, RoundTrip("qsgd:1,bucket=100", values)));
  EXPECT_GT(Kept(decoded), 0);
  EXPECT_TRUE(Near(decoded, values.sign() * (decoded != 0) * std::sqrt(Energy(values)), 1e-7));
}

TEST(QsgdTest, FollowsTheFormulaForEveryNormAndBucket) {
  const at::Tensor values = Random({kLong}, 1);
  const auto quarter = [](absl::Span<float> out) { absl::c_fill(out, 0.25F); };
  for (const double p : {1.0, 2.0, 3.5, std::numeric_limits<double>::infinity()}) {
    for (const int64_t bucket : {77, 512, 4096, 100000, 1 << 30}) {
      const at::Tensor expected = at::zeros({kLong});
      for (int64_t at = 0; at < kLong; at += bucket) {
        const at::Tensor x = values.slice(0, at, at + bucket);
        const at::Tensor norm = x.to(at::kDouble).norm(p).to(at::kFloat);
        const at::Tensor levels = (x.abs() / norm * 1024 + 0.25).floor();
        expected.slice(0, at, at + bucket).copy_(x.sign() * levels / 1024 * norm);
      }
      EXPECT_TRUE(Equal(Quantized({1024, p, bucket, quarter}, values), expected))
          << p << " " << bucket;
    }
  }
}

TEST(QsgdTest, ALevelThatRoundsPastTheTopIsClamped) {
  const auto nearly_one = [](absl::Span<float> out) { absl::c_fill(out, 1 - 0x1p-24F); };
  const at::Tensor values = at::zeros({100}).index_fill_(0, at::arange(1), -7);
  EXPECT_TRUE(Equal(Quantized({4, 2, 512, nearly_one}, values), values));
}

TEST(QsgdTest, NormsAreSummedInDouble) {
  EXPECT_TRUE(Equal(RoundTrip("qsgd:1", Floats({1e20, 1, 1})), Floats({1e20, 0, 0})));
  EXPECT_EQ(RoundTrip("qsgd:1", Floats({1e-30, 0, 0}))[0].item<float>(), 1e-30F);
}

TEST(QsgdTest, EqualSegmentsGetOtherDraws) {
  const at::Tensor decoded = RoundTrip("qsgd:4", at::ones({2, kSegmentSize}));
  EXPECT_FALSE(decoded[0].equal(decoded[1]));
}

TEST(QsgdTest, NoLevelsMeansExact) {
  EXPECT_TRUE(Equal(RoundTrip("qsgd:0", Random({99}, 1)), Random({99}, 1)));
}

TEST(VarianceTest, IsThatOfThePapers) {
  const auto omega = [](absl::string_view spec, size_t size) {
    return ParseCodec(spec).value()->Variance(size);
  };
  EXPECT_EQ(omega("qsgd:1,bucket=400", 10000), 20);
  EXPECT_EQ(omega("qsgd:1", 16), 4);
  EXPECT_EQ(omega("qsgd:8,norm=max", 16), 0.25);
  EXPECT_EQ(omega("randomk:0.1", 100), 9);
  EXPECT_EQ(omega("randomk:0.1", 4), 3);
  EXPECT_EQ(omega("qsgd:4,norm=1.5", 16), std::nullopt);
  EXPECT_EQ(omega("topk:0.1", 16), std::nullopt);
  EXPECT_EQ(MemoryRate(*ParseCodec("qsgd:1").value(), 16), 0.1);
}

TEST(LowPrecisionTest, HalvesRoundAsLibTorchDoes) {
  const at::Tensor spread = (Random({kLong}, 1) * (Random({kLong}, 2) * 5).exp()).clamp(-6e4, 6e4);
  const at::Tensor ties = at::arange(8192, at::kFloat) / 4096 + 1;
  for (const at::Tensor& values : {spread, ties}) {
    EXPECT_TRUE(Equal(RoundTrip("fp16", values), values.to(at::kHalf)));
    EXPECT_TRUE(Equal(RoundTrip("bf16", values), values.to(at::kBFloat16)));
  }
}

TEST(LowPrecisionTest, HalvesStopAtTheirLargest) {
  const at::Tensor values = Floats({65520, -1e30, 3.4e38});
  EXPECT_TRUE(Equal(RoundTrip("fp16", values), Floats({65504, -65504, 65504})));
  EXPECT_EQ(RoundTrip("bf16", values)[2].item<float>(), 0x1.FEp127F);
}

TEST(LowPrecisionTest, IntegersAreWithinHalfAStepOfTheirOwnBlock) {
  const at::Tensor blocks =
      (Random({300, 256}, 1) + Random({300, 1}, 2) * 2) * (Random({300, 1}, 3) * 5).exp();
  blocks.select(1, 7).zero_();
  const at::Tensor range = blocks.amax(1) - blocks.amin(1);
  for (const auto& [spec, steps] : {std::pair{"int8", 255}, {"int4", 15}}) {
    const at::Tensor error = (RoundTrip(spec, blocks) - blocks).abs();
    EXPECT_LE((error.amax(1) / range * steps).max().item<float>(), 0.5001) << spec;
    EXPECT_TRUE(AllZero(error.select(1, 7))) << spec;
  }
}

TEST(LowPrecisionTest, SignsTakeTheMeanMagnitude) {
  EXPECT_TRUE(Equal(RoundTrip("sign", Floats({1, -5, 0, -2})), Floats({2, -2, 2, -2})));
}

TEST(LowPrecisionTest, TwoBitsTakeTheNearerOfTwoFittedMagnitudes) {
  EXPECT_TRUE(Equal(RoundTrip("int2", Floats({7, -9, 3, -5})), Floats({8, -8, 4, -4})));
}

TEST(ExactTest, KeepsEveryDigitOfADouble) {
  const at::Tensor values = Random({kLong}, 1).to(at::kDouble) * 1e200;
  EXPECT_TRUE(RoundTrip("exact", values).equal(values));
  EXPECT_THAT(Compress(*ParseCodec("int8").value(), values), IsInvalid("too large for float32"));
}

TEST(HugeTensorTest, ReachesBeyondTwoToThe32) {
  constexpr size_t kSize = (size_t{1} << 32) + kSegmentSize + 3;
  // Pages that are never written take no memory.
  void* memory = mmap(nullptr, kSize * sizeof(float), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "16 GiB of address space is refused.";
  const absl::Cleanup unmap = [&] { munmap(memory, kSize * sizeof(float)); };
  madvise(memory, kSize * sizeof(float), MADV_HUGEPAGE);
  const Reals values(static_cast<float*>(memory), kSize);
  values.floats()[kSize - 1] = -5;
  for (const char* spec : {"topk:1e-12", "qsgd:1,bucket=5000000000"}) {
    const auto segments = EncodeSegments(*ParseCodec(spec).value(), values, {})
                              .value_or(std::vector<proto::Segment>());
    ASSERT_EQ(segments.size(), 65538);
    const at::Tensor tail = at::ones({3});
    CopySegment(segments.back(), Reals(tail));
    EXPECT_TRUE(Equal(tail, Floats({0, 0, -5}))) << spec;
    EXPECT_EQ(segments[1].count(), 0);
  }
}

}  // namespace

}  // namespace gradwire::testing
