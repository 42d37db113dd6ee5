#include "cc/engine/fast_operators.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/native_dropout.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/jit.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <vector>

#include "cc/kernels/multiply.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::Equal;
using testing::Near;
using testing::Random;
using testing::Trainable;

constexpr FastOperators::Options kAnyLayout = {/*may_change_layouts=*/true};

at::Tensor Seeded(const at::Tensor& x, double share = 0.25, uint64_t seed = 1) {
  at::manual_seed(seed);
  return at::dropout(x, share, /*train=*/true);
}

TEST(FastDropoutTest, DropsItsShareIndependentlyAndScalesTheRest) {
  const FastOperators fast;
  const at::Tensor ones = at::ones({1000, 1001});
  for (const double share : {0.001, 0.1, 0.5, 0.99}) {
    const at::Tensor first = Seeded(ones, share);
    const at::Tensor dropped = first.eq(0);
    const auto expect_share = [](const at::Tensor& mask, double p) {
      EXPECT_NEAR(mask.to(at::kDouble).mean().item<double>(), p,
                  5 * std::sqrt(2 * p * (1 - p) / 1e6));
    };
    expect_share(dropped, share);
    expect_share(dropped.logical_and(at::dropout(ones, share, /*train=*/true).eq(0)),
                 share * share);
    for (const int64_t lag : {1, 64})
      expect_share(dropped.logical_and(dropped.roll(lag)), share * share);
    EXPECT_TRUE(Near(first, dropped.logical_not().div(1 - share), 1e-6));
  }
}

TEST(FastDropoutTest, TheSeedAloneDecidesAndLibTorchComesBackAfterwards) {
  const at::Tensor x = Random({100003}, 1);
  const at::Tensor stock = Seeded(x);
  {
    const FastOperators fast;
    at::set_num_threads(1);
    const at::Tensor alone = Seeded(x);
    at::set_num_threads(3);
    EXPECT_TRUE(Equal(Seeded(x), alone));
    EXPECT_FALSE(Equal(Seeded(x, 0.25, 2), alone));
    EXPECT_FALSE(Equal(stock, alone));
  }
  EXPECT_TRUE(Equal(Seeded(x), stock));
}

TEST(FastDropoutTest, GradientsHaveTheSameMaskInAnyLayoutAndToAnyOrder) {
  const FastOperators fast;
  for (const at::Tensor& values : {Random({70, 300}, 1), Random({300, 70}, 1).t()}) {
    for (const at::Tensor& given :
         {Random({70, 300}, 2), Random({300, 70}, 2).t(), Random({300}, 2).expand({70, 300})}) {
      const at::Tensor x = Trainable(values);
      const at::Tensor y = Seeded(x, 0.5);
      EXPECT_EQ(y.strides(), x.strides());
      const at::Tensor factors = y.ne(0).mul(2);
      EXPECT_TRUE(Equal(torch::autograd::grad({y}, {x}, {given}, /*retain_graph=*/true)[0],
                        given.mul(factors)));
      const at::Tensor slope =
          torch::autograd::grad({y.square().sum()}, {x}, {}, true, /*create_graph=*/true)[0];
      EXPECT_TRUE(Equal(torch::autograd::grad({slope.sum()}, {x})[0], factors.square().mul(2)));
    }
  }
}

// A run that resumes makes a module's first pass again, at a later step.
TEST(FastDropoutTest, EveryPassOfAScriptDrawsAlike) {
  const FastOperators fast;
  const at::Tensor x = Trainable(Random({70, 300}, 1));
  const at::Tensor expected = Seeded(x.relu(), 0.1).mul(2).add(x);
  const at::Tensor slope = torch::autograd::grad({expected.sum()}, {x})[0];
  const auto script =
      torch::jit::compile("def f(x):\n  return torch.dropout(x.relu(), 0.1, True) * 2 + x\n");
  for (int pass = 0; pass < 5; ++pass) {
    at::manual_seed(1);
    const at::Tensor y = script->run_method("f", x).toTensor();
    EXPECT_TRUE(Equal(y, expected)) << pass;
    EXPECT_TRUE(Equal(torch::autograd::grad({y.sum()}, {x})[0], slope)) << pass;
  }
  at::manual_seed(1);
  const auto [y, mask] = at::native_dropout(x, 0.1, /*train=*/true);
  EXPECT_TRUE(Equal(y, Seeded(x, 0.1)));
  EXPECT_TRUE(Equal(mask, y.ne(0)));
}

TEST(FastDropoutTest, LeavesOtherCasesToLibTorch) {
  const at::Tensor x = Random({50, 4}, 1);
  const std::vector<std::function<at::Tensor()>> cases = {
      [&] { return Seeded(x.to(at::kDouble)); },
      [&] { return Seeded(x.select(1, 0)); },
      [&] { return Seeded(x._neg_view()); },
      [&] { return Seeded(x.narrow(0, 0, 0)); },
      [&] { return Seeded(x, 0); },
      [&] { return Seeded(x, 1); },
      [&] { return at::dropout(x, 0.5, /*train=*/false); },
      [&] {
        const c10::InferenceMode inference;
        return Seeded(x);
      }};
  for (const auto& each : cases) {
    const at::Tensor stock = each();
    const FastOperators fast;
    EXPECT_TRUE(Equal(each(), stock));
  }
  const FastOperators fast;
  EXPECT_THROW(Seeded(x, 1.5), c10::Error);
  EXPECT_TRUE(Seeded(x.mul(std::nan(""))).isnan().all().item<bool>());
}

// Returns the result, and then the gradient of each input.
using Function = std::function<at::Tensor(const std::vector<at::Tensor>&)>;

std::vector<at::Tensor> BothPasses(const Function& function, std::vector<at::Tensor> inputs) {
  for (at::Tensor& each : inputs) each = Trainable(each);
  const at::Tensor y = function(inputs);
  std::vector<at::Tensor> all = torch::autograd::grad({y}, inputs, {Random(y.sizes(), 9)});
  all.insert(all.begin(), y);
  return all;
}

void ExpectAsLibTorch(const Function& function, const std::vector<at::Tensor>& inputs,
                      double tolerance = 2e-4) {
  const std::vector<at::Tensor> expected = BothPasses(function, inputs);
  const FastOperators fast(kAnyLayout);
  const std::vector<at::Tensor> actual = BothPasses(function, inputs);
  for (size_t i = 0; i < actual.size(); ++i)
    EXPECT_TRUE(Near(actual[i], expected[i], tolerance)) << i;
}

TEST(FastProductsTest, LinearLayersAgreeWithLibTorch) {
  const Function biased = [](const auto& x) { return at::linear(x[0], x[1], x[2]); };
  for (const at::Tensor& input : {Random({17, 130}, 1), Random({130, 300}, 1).t(),
                                  Random({5, 13, 130}, 1), Random({3, 130}, 1), Random({130}, 1)}) {
    for (const at::Tensor& weight : {Random({99, 130}, 2), Random({130, 99}, 2).t()}) {
      SCOPED_TRACE(c10::str(input.sizes(), weight.strides()));
      ExpectAsLibTorch(biased, {input, weight, Random({99}, 3)});
      ExpectAsLibTorch(biased, {input, weight, Random({1}, 3)});
      ExpectAsLibTorch([&](const auto& x) { return at::linear(x[0], weight).relu_(); }, {input});
      ExpectAsLibTorch([&](const auto& x) { return at::linear(input, x[0]).sum(); }, {weight});
    }
  }
}

TEST(FastProductsTest, BatchesAndFactorsAgreeWithLibTorch) {
  for (const int64_t batch : {1, 7}) {
    ExpectAsLibTorch([](const auto& x) { return x[0].bmm(x[1].transpose(1, 2)); },
                     {Random({batch, 170, 33}, 1), Random({batch, 150, 33}, 2)});
    ExpectAsLibTorch([&](const auto& x) { return x[0].expand({batch, 20, 33}).bmm(x[1]); },
                     {Random({20, 33}, 1), Random({batch, 33, 50}, 2)});
  }
  const std::vector<at::Tensor> three = {Random({40}, 1), Random({20, 30}, 2), Random({30, 40}, 3)};
  ExpectAsLibTorch([](const auto& x) { return at::addmm(x[0], x[1], x[2], 0.5); }, three);
  ExpectAsLibTorch([](const auto& x) { return at::addmm(x[0], x[1], x[2], 1, 2); }, three);
}

TEST(FastProductsTest, WrongShapesAreStillRefused) {
  const FastOperators fast;
  EXPECT_THROW(Random({20, 31}, 1).mm(Random({30, 40}, 2)), c10::Error);
  EXPECT_THROW(Random({2, 20, 30}, 1).bmm(Random({3, 30, 40}, 2)), c10::Error);
  EXPECT_THROW(at::addmm(Random({41}, 1), Random({20, 30}, 2), Random({30, 40}, 3)), c10::Error);
}

TEST(FastLayoutsTest, ConvolutionsAgreeWithLibTorch) {
  for (const int64_t side : {1, 3}) {
    for (const int64_t stride : {1, 2}) {
      for (const int64_t padding : {0, 1}) {
        for (const int64_t groups : {1, 2}) {
          SCOPED_TRACE(::testing::Message() << side << stride << padding << groups);
          ExpectAsLibTorch(
              [&](const auto& x) {
                return at::conv2d(x[0], x[1], x[2], stride, padding, 1, groups);
              },
              {Random({3, 16, 9, 8}, 1), Random({18, 16 / groups, side, side}, 2),
               Random({18}, 3)});
        }
      }
    }
  }
  ExpectAsLibTorch([](const auto& x) { return at::conv2d(x[0], x[1]).relu_(); },
                   {Random({6, 9, 8}, 1), Random({10, 6, 1, 1}, 2)});
  ExpectAsLibTorch([](const auto& x) { return at::conv2d(x[0], x[1]).relu_(); },
                   {Random({20, 16, 1, 1}, 1), Random({18, 16, 1, 1}, 2)});
}

TEST(FastLayoutsTest, BatchNormsOfSwappedAxesAgreeWithLibTorch) {
  for (const bool training : {true, false}) {
    for (const at::Tensor& values : {Random({4, 7, 5}, 1), Random({4, 7, 3, 5}, 1)}) {
      ExpectAsLibTorch(
          [&](const auto& x) {
            const at::Tensor mean = at::zeros({5});
            const at::Tensor variance = at::ones({5});
            const at::Tensor y = at::batch_norm(x[0].transpose(1, -1), x[1], x[2], mean, variance,
                                                training, 0.1, 1e-5, false);
            return y.transpose(1, -1).add(mean).add(variance);
          },
          {values, Random({5}, 2), Random({5}, 3)});
    }
  }
}

TEST(FastLayoutsTest, LayoutsChangeOnlyIfAllAllowItAndNeverInTorchScript) {
  const at::Tensor x = Random({2, 4, 8, 8}, 1);
  const at::Tensor weight = Random({4, 4, 3, 3}, 2);
  const FastOperators fast(kAnyLayout);
  EXPECT_FALSE(at::conv2d(x, weight).is_contiguous());
  const auto script =
      torch::jit::compile("def f(x, w):\n  return torch.conv2d(x, w).view(2, -1)\n");
  for (int run = 0; run < 4; ++run)
    EXPECT_TRUE(Near(script->run_method("f", x, weight).toTensor(),
                     at::conv2d(x, weight).flatten(1), 1e-4));
  const FastOperators careful;
  EXPECT_TRUE(at::conv2d(x, weight).is_contiguous());
}

TEST(FastConvolutionTest, AgreesWithLibTorchForAnyShapeAndLayout) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed)
  std::mt19937 random(1);
  const auto draw = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random);
  };
  for (int turn = 0; turn < 40; ++turn) {
    const int64_t in = draw(16, 90);
    const int64_t out = draw(30, 150);
    // Some have more tiles than go through at once.
    const int64_t side = turn % 10 == 0 ? 50 : 3;
    const std::vector<int64_t> padding = {draw(0, 2), draw(0, 2)};
    const auto layout = [&] {
      return draw(0, 1) == 0 ? at::MemoryFormat::Contiguous : at::MemoryFormat::ChannelsLast;
    };
    const std::vector<at::Tensor> inputs = {
        Random({draw(2, 5), in, side + draw(0, 12), side + draw(0, 12)}, 1).contiguous(layout()),
        Random({out, in, 3, 3}, 2).div(30).contiguous(layout()), Random({out}, 3)};
    SCOPED_TRACE(c10::str(inputs[0].sizes(), out, " ", padding));
    const Function convolve = [&](const auto& x) {
      return at::conv2d(x[0], x[1], x[2], 1, padding);
    };
    const std::vector<at::Tensor> expected = BothPasses(convolve, inputs);
    const FastOperators fast;
    const std::vector<at::Tensor> actual = BothPasses(convolve, inputs);
    EXPECT_EQ(actual[0].strides(), expected[0].strides());
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_LT(actual[i].sub(expected[i]).abs().max().item<float>(),
                2e-5 * expected[i].abs().max().item<float>())
          << i;
    }
  }
}

TEST(FastConvolutionTest, HasSecondDerivativesAndRefusesWrongShapes) {
  const at::Tensor x = Random({4, 32, 8, 8}, 1);
  const at::Tensor weight = Random({48, 32, 3, 3}, 2).div(30);
  ExpectAsLibTorch(
      [](const auto& own) {
        return torch::autograd::grad({at::conv2d(own[0], own[1]).tanh().sum()}, {own[0]}, {}, true,
                                     /*create_graph=*/true)[0];
      },
      {x, weight}, 1e-3);
  const FastOperators fast;
  EXPECT_THROW(at::conv2d(x, weight, Random({47}, 3)), c10::Error);
  EXPECT_THROW(at::conv2d(x.narrow(1, 0, 31), weight), c10::Error);
  EXPECT_THROW(at::conv2d(x.narrow(2, 0, 2), weight), c10::Error);
}

TEST(FastGeluTest, AgreesWithLibTorch) {
  const Function gelu = [](const auto& x) { return at::gelu(x[0]); };
  for (const at::Tensor& x : {at::linspace(-20, 20, 100003), Random({7, 5}, 1).t(),
                              testing::Floats({0, -0.0F, 1e18, -1e18, NAN})})
    ExpectAsLibTorch(gelu, {x}, 3e-6);
  ExpectAsLibTorch([](const auto& x) { return at::gelu(x[0], "tanh"); }, {Random({50}, 1)}, 0);
}

// Draws what fast dropout draws, since the mask is not part of what LibTorch can check.
at::Tensor AttendPlainly(const std::vector<at::Tensor>& x, const at::Tensor& mask, double dropout) {
  at::Tensor scores = x[0].matmul(x[1].mT()).div(std::sqrt(x[0].size(3)));
  if (mask.defined() && mask.scalar_type() == at::kBool) {
    scores = scores.masked_fill(mask.logical_not(), -1e30);
    return Seeded(scores.softmax(-1).mul(mask), dropout).matmul(x[2]);
  }
  return Seeded((mask.defined() ? scores.add(mask) : scores).softmax(-1), dropout).matmul(x[2]);
}

TEST(FastAttentionTest, AgreesWithItsFormulaForAnyMaskToTheSecondOrder) {
  const FastOperators fast(kAnyLayout);
  for (const int64_t queries : {17, 200}) {
    const std::vector<at::Tensor> inputs = {Random({2, queries, 3, 10}, 1).transpose(1, 2),
                                            Random({2, 3, 37, 10}, 2),
                                            Random({2, 3, 10, 37}, 3).mT()};
    const at::Tensor causal = at::ones({queries, 37}, at::kBool).tril();
    // In the third, some queries see no key at all.
    for (const at::Tensor& mask :
         {at::Tensor(), Random({2, 1, 1, 37}, 4), Random({queries, 37}, 4).gt(1.7),
          Random({37, queries}, 4).t(), causal}) {
      for (const double dropout : {0.0, 0.3}) {
        const Function plain = [&](const auto& x) { return AttendPlainly(x, mask, dropout); };
        const Function fused = [&](const auto& x) {
          const bool is_causal = mask.is_same(causal);
          at::manual_seed(1);
          return at::scaled_dot_product_attention(
              x[0], x[1], x[2], is_causal || !mask.defined() ? std::nullopt : std::optional(mask),
              dropout, is_causal);
        };
        const auto expect_alike = [&](const Function& first, const Function& second) {
          const std::vector<at::Tensor> expected = BothPasses(first, inputs);
          const std::vector<at::Tensor> actual = BothPasses(second, inputs);
          for (size_t i = 0; i < actual.size(); ++i)
            EXPECT_TRUE(Near(actual[i], expected[i], 2e-4)) << i << ", " << dropout;
        };
        const auto slope = [](const Function& function) {
          return [&](const std::vector<at::Tensor>& x) {
            return torch::autograd::grad({function(x).tanh().sum()}, {x[1]}, {}, true, true)[0];
          };
        };
        expect_alike(plain, fused);
        if (dropout > 0) expect_alike(slope(plain), slope(fused));
      }
    }
  }
}

TEST(FastAttentionTest, KeepsNaNsAndRefusesWrongShapes) {
  const FastOperators fast;
  const at::Tensor x = Random({1, 2, 20, 8}, 1);
  const auto attend = [&](const at::Tensor& key, const std::optional<at::Tensor>& mask = {}) {
    return at::scaled_dot_product_attention(x, key, x, mask, 0.1);
  };
  const at::Tensor spoiled = x.clone();
  spoiled[0][1][19][0] = NAN;
  EXPECT_EQ(attend(spoiled).isnan().sum().item<int64_t>(), 20 * 8);
  EXPECT_TRUE(attend(x).is_contiguous());
  EXPECT_THROW(attend(x.narrow(3, 0, 7)), c10::Error);
  EXPECT_THROW(attend(x, Random({20, 19}, 2)), c10::Error);
}

using Precision = FastOperators::Precision;

at::Tensor Narrowed(const at::Tensor& x) { return x.to(at::kBFloat16).to(at::kFloat); }

TEST(MixedPrecisionTest, RoundsTheFactorsOfBothPassesAndKeepsFloat32) {
  const Function linear = [](const auto& x) { return at::linear(x[0], x[1]); };
  const at::Tensor x = Random({70, 81}, 1);
  const at::Tensor weight = Random({66, 81}, 2);
  const at::Tensor given = Narrowed(Random({70, 66}, 9));
  const std::vector<at::Tensor> expected = {Narrowed(x).mm(Narrowed(weight).t()),
                                            given.mm(Narrowed(weight)), given.t().mm(Narrowed(x))};
  const std::vector<at::Tensor> stock = BothPasses(linear, {x, weight});
  for (const Precision precision : {Precision::kMixedAnywhere, Precision::kCastAnywhere}) {
    const FastOperators mixed({false, precision});
    const std::vector<at::Tensor> actual = BothPasses(linear, {x, weight});
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_EQ(actual[i].scalar_type(), at::kFloat);
      // LibTorch's kernels also round the result.
      EXPECT_TRUE(Near(actual[i], expected[i], 1.0 / 256)) << i;
      EXPECT_FALSE(Near(actual[i], stock[i], 1.0 / 256)) << i;
    }
    EXPECT_THROW(x.mm(weight), c10::Error);
  }
  EXPECT_TRUE(Equal(linear({x, weight}), stock[0]));
}

TEST(MixedPrecisionTest, CastsConvolutionsAndLeavesAProcessorWithoutBfloat16Alone) {
  const Function convolve = [](const auto& x) { return at::conv2d(x[0], x[1], x[2], 2); };
  const std::vector<at::Tensor> inputs = {Random({2, 8, 7, 7}, 1), Random({64, 8, 3, 3}, 2),
                                          Random({64}, 3)};
  const at::Tensor x = Random({70, 81}, 1);
  const FastOperators fast;
  const std::vector<at::Tensor> expected = BothPasses(convolve, inputs);
  const at::Tensor product = x.mm(x.t());
  {
    const FastOperators mixed({false, Precision::kMixed});
    EXPECT_NE(x.mm(x.t()).equal(product), HasBfloat16Products());
  }
  const FastOperators mixed({false, Precision::kCastAnywhere});
  const std::vector<at::Tensor> actual = BothPasses(convolve, inputs);
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_EQ(actual[i].scalar_type(), at::kFloat);
    const auto error = actual[i].sub(expected[i]).norm().div(expected[i].norm()).item<double>();
    EXPECT_GT(error, 1e-4) << i;
    EXPECT_LT(error, 2e-2) << i;
  }
}

}  // namespace
}  // namespace gradwire
