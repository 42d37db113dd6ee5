// What every codec must do. A new one joins the list at the end.

#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "cc/codec/codec_spec.h"
#include "cc/codec/compressed_tensor.h"
#include "cc/codec/segment.h"
#include "cc/kernels/flush_denormals.h"
#include "cc/testing/codecs.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire::testing {
namespace {

// Two whole segments, and one that ends within a vector and within a byte.
constexpr int64_t kLong = 2 * kSegmentSize + 1003;

// The type, the shape and the checksum, with the framing of three segments.
constexpr size_t kHeaderBytes = 48;

struct Case {
  const char* spec;
  // The most that an element of normal noise may cost.
  double bits;
};

class CodecContractTest : public ::testing::TestWithParam<Case> {
 protected:
  bool IsUnbiased() const { return codec->loss() == Codec::Loss::kUnbiased; }
  bool IsRandom() const { return IsUnbiased() || absl::StartsWith(spec, "randomk"); }
  bool TakesFeedback() const { return !IsUnbiased() || codec->Variance(1).has_value(); }

  const std::string spec = GetParam().spec;
  const CodecPtr codec = ParseCodec(spec).value();
};

// Magnitudes from the subnormal to the largest, with zeros of both signs.
at::Tensor Awkward() {
  const at::Tensor values = Random({kLong}, 1) * (Random({kLong}, 2) * 4).exp();
  values.slice(0, 1000, 3000).mul_(1e-38);
  values.slice(0, 4000, 6000).mul_(0);
  values.slice(0, 7000, 9000).copy_((Random({2000}, 3) * 64).round() / 4096 + 1);
  values[70000] = std::numeric_limits<float>::max();
  values[70001] = std::numeric_limits<float>::lowest();
  return values;
}

TEST_P(CodecContractTest, ItsSpecMakesTheSameCodec) { EXPECT_EQ(codec->Spec(), spec); }

TEST_P(CodecContractTest, ZerosStayZeros) {
  for (const int64_t size : {int64_t{1}, int64_t{700}, kLong}) {
    EXPECT_TRUE(Equal(RoundTrip(spec, at::zeros({size})), at::zeros({size})));
  }
}

TEST_P(CodecContractTest, OneElementSurvives) {
  EXPECT_TRUE(Near(RoundTrip(spec, Floats({-3})), Floats({-3}), 1e-6));
  EXPECT_TRUE(Near(RoundTrip(spec, Floats({3})[0]), Floats({3})[0], 1e-6));
}

TEST_P(CodecContractTest, AnEmptyTensorKeepsItsShape) {
  at::Tensor residual;
  const at::Tensor empty = at::zeros({2, 0, 3});
  EXPECT_EQ(RoundTrip(spec, empty, 0, TakesFeedback() ? &residual : nullptr).sizes(),
            empty.sizes());
}

TEST_P(CodecContractTest, TiesKeepTheirSign) {
  const at::Tensor ties = Random({kLong}, 1).sign() * 3;
  const at::Tensor decoded = RoundTrip(spec, ties);
  EXPECT_GE((decoded * ties).min().item<float>(), 0);
  EXPECT_GT(Energy(decoded), 0);
}

TEST_P(CodecContractTest, StridesAndGradientsDoNotChangeTheBytes) {
  const at::Tensor matrix = Random({300, 400}, 1);
  EXPECT_EQ(Encoded(spec, matrix.t()), Encoded(spec, matrix.t().contiguous()));
  EXPECT_EQ(Encoded(spec, Strided(matrix[1])), Encoded(spec, Trainable(matrix[1])));
  const at::Tensor repeated = matrix[0].expand({3, 400});
  EXPECT_EQ(Encoded(spec, repeated), Encoded(spec, repeated.contiguous()));
}

TEST_P(CodecContractTest, OtherTypesGetTheSameValuesRounded) {
  for (const at::ScalarType type : {at::kDouble, at::kHalf, at::kBFloat16}) {
    const at::Tensor values = Random({kLong}, 1).to(type);
    const at::Tensor decoded = RoundTrip(spec, values);
    EXPECT_EQ(decoded.scalar_type(), type);
    EXPECT_TRUE(Equal(decoded, RoundTrip(spec, values.to(at::kFloat)).to(type))) << type;
  }
}

TEST_P(CodecContractTest, FindsTheLargestValueAtTheEndOfALongTensor) {
  for (const int64_t size : {int64_t{kSegmentSize + 1}, kLong}) {
    const at::Tensor values = Random({size}, 1) / 100;
    values[-1] = -500;
    at::Tensor decoded = RoundTrip(spec, values);
    // Random-k must be given its chance.
    for (int seed = 1; seed < 200 && decoded[-1].item<float>() == 0; ++seed) {
      decoded = RoundTrip(spec, values, seed);
    }
    EXPECT_LT(decoded[-1].item<float>(), 0);
    EXPECT_EQ(decoded[-1].item<float>(), decoded.min().item<float>());
  }
}

TEST_P(CodecContractTest, ExtremeValuesStayFinite) {
  EXPECT_TRUE(RoundTrip(spec, Awkward()).isfinite().all().item<bool>());
  const at::Tensor largest = Random({700}, 1).sign() * std::numeric_limits<float>::max();
  EXPECT_TRUE(RoundTrip(spec, largest).isfinite().all().item<bool>());
  const at::Tensor halves = (largest.sign() * 65504).to(at::kHalf);
  EXPECT_TRUE(RoundTrip(spec, halves).isfinite().all().item<bool>());
}

TEST_P(CodecContractTest, RefusesWhatIsNotFiniteAndKeepsTheResidual) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const at::Tensor before = Random({kLong}, 2);
  for (const at::ScalarType type : {at::kFloat, at::kDouble, at::kHalf}) {
    for (const double bad : {std::numeric_limits<double>::quiet_NaN(), kInfinity, -kInfinity}) {
      for (const int64_t index : {int64_t{0}, int64_t{70000}, kLong - 1}) {
        const at::Tensor values = before.to(type, /*non_blocking=*/false, /*copy=*/true);
        values[index] = bad;
        ASSERT_THAT(Compress(*codec, values), IsInvalid("NaN or an infinity"));
        if (!TakesFeedback()) continue;
        at::Tensor residual = before.clone();
        ASSERT_THAT(Compress(*codec, values, 0, &residual), IsInvalid("NaN or an infinity"));
        ASSERT_TRUE(residual.equal(before));
      }
    }
  }
  EXPECT_THAT(Compress(*codec, before / 0), IsInvalid("NaN or an infinity"));
}

TEST_P(CodecContractTest, BytesDoNotDependOnVectorsThreadsOrTheFloatingPointMode) {
  const at::Tensor values = Awkward();
  const at::Tensor first_residual = Random({kLong}, 5) * values.abs().clamp_max(1);
  const auto everything = [&] {
    std::string bytes = Encoded(spec, values, 7);
    const at::Tensor decoded = Decompress(bytes).value();
    bytes.append(static_cast<const char*>(decoded.const_data_ptr()), decoded.nbytes());
    if (!TakesFeedback()) return bytes;
    at::Tensor residual = first_residual;
    bytes += Encoded(spec, values, 7, &residual);
    return bytes.append(static_cast<const char*>(residual.const_data_ptr()), residual.nbytes());
  };
  const std::string expected = everything();
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_TRUE(everything() == expected) << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
  const int usual = at::get_num_threads();
  for (const int threads : {1, 3, usual}) {
    at::set_num_threads(threads);
    EXPECT_TRUE(everything() == expected) << threads << " threads";
  }
  const ScopedFlushDenormals flush;
  EXPECT_TRUE(everything() == expected) << "with denormals flushed";
}

TEST_P(CodecContractTest, OnlyARandomCodecUsesTheSeed) {
  const at::Tensor values = Random({5000}, 1);
  EXPECT_EQ(Encoded(spec, values, 1) != Encoded(spec, values, uint64_t{1} << 40 | 1), IsRandom());
}

TEST_P(CodecContractTest, NeverSendsMoreThanTheDenseTensor) {
  for (const at::ScalarType type : {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16}) {
    for (const int64_t size : {int64_t{1}, int64_t{9}, int64_t{300}, kLong}) {
      const at::Tensor values = (Random({size}, 1) * 100).to(type);
      EXPECT_LE(Encoded(spec, values).size(), values.nbytes() + kHeaderBytes) << type << size;
    }
  }
}

TEST_P(CodecContractTest, IsReallyPacked) {
  const double bits = 8.0 * static_cast<double>(Encoded(spec, Random({kLong}, 1)).size()) / kLong;
  EXPECT_LE(bits, GetParam().bits);
  EXPECT_GE(bits, 0.9 * GetParam().bits);
}

TEST_P(CodecContractTest, WhatWasSentPlusTheResidualIsWhatCameIn) {
  at::Tensor residual;
  if (!TakesFeedback()) {
    EXPECT_THAT(Compress(*codec, Floats({1}), 0, &residual), IsInvalid("bound on the variance"));
    return;
  }
  // The residual stays bounded only if less is left than came in.
  Encoded(spec, Random({kLong}, 1), 0, &residual);
  EXPECT_LT(Energy(residual), Energy(Random({kLong}, 1)));
  for (const at::ScalarType type : {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16}) {
    residual = at::Tensor();
    const at::Tensor owed = at::zeros({kLong}, at::kDouble);
    for (int step = 0; step < 4; ++step) {
      const at::Tensor values = (Random({kLong}, step).to(at::kDouble) * 1.1).to(type);
      owed.add_(values).sub_(RoundTrip(spec, values, step, &residual));
    }
    EXPECT_TRUE(Near(residual, owed, type == at::kDouble ? 1e-14 : 4e-6)) << type;
  }
}

TEST_P(CodecContractTest, IfUnbiasedItsMeanIsTheInputAndItsVarianceIsBounded) {
  if (!IsUnbiased()) {
    EXPECT_EQ(codec->Variance(1200).has_value(), codec->loss() == Codec::Loss::kNone);
    return;
  }
  constexpr int kDraws = 2000;
  const at::Tensor values = Random({1200}, 1);
  const at::Tensor error_sum = at::zeros({1200}, at::kDouble);
  double variance = 0;
  for (int seed = 0; seed < kDraws; ++seed) {
    const at::Tensor error = RoundTrip(spec, values, seed) - values;
    error_sum.add_(error);
    variance += Energy(error) / kDraws;
  }
  // The errors of independent unbiased draws add in squares. A bias would add in full.
  EXPECT_NEAR(Energy(error_sum) / (kDraws * variance), 1, 0.25);
  if (const std::optional<double> omega = codec->Variance(1200)) {
    // Random-k meets its bound exactly, so the estimate needs room for its own noise.
    EXPECT_LE(variance, 1.02 * *omega * Energy(values));
  }
}

INSTANTIATE_TEST_SUITE_P(
    Every, CodecContractTest,
    ::testing::Values(Case{"exact", 32.01}, Case{"fp16", 16.01}, Case{"bf16", 16.01},
                      Case{"int8", 8.17}, Case{"int4", 4.17}, Case{"sign", 1.01},
                      Case{"int2", 2.01}, Case{"topk:0.1,values=int2", 0.7},
                      Case{"topk:0.01", 0.41}, Case{"topk:0.01,values=bf16", 0.25},
                      Case{"topk:0.5,values=int8", 5.1}, Case{"topk:0.1,values=sign", 0.59},
                      Case{"topk:1", 32.01}, Case{"randomk:0.1", 3.21},
                      Case{"randomk:0.75,values=fp16", 12.01},
                      Case{"randomk:0.25,values=int4", 1.05}, Case{"threshold:2", 1.76},
                      Case{"threshold:0,values=bf16", 16.01}, Case{"qsgd:4", 1.1},
                      Case{"qsgd:1", 0.33}, Case{"qsgd:127,norm=max", 9.1},
                      Case{"qsgd:16,norm=3,bucket=1000", 4.9}, Case{"qsgd:64,norm=1", 1.5},
                      Case{"qsgd:300,bucket=1000000", 6.8}, Case{"qsgd:32767,bucket=3", 27.7}),
    [](const ::testing::TestParamInfo<Case>& each) {
      std::string name = each.param.spec;
      absl::c_replace_if(name, [](char letter) { return !absl::ascii_isalnum(letter); }, '_');
      return name;
    });

}  // namespace

}  // namespace gradwire::testing
