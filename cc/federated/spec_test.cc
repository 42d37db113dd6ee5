// Specs, their text, and the permutation test of the ready-made ones.

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/full.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_replace.h"
#include "cc/federated/federated_client.h"
#include "cc/federated/federated_server.h"
#include "cc/federated/model_layout.h"
#include "cc/federated/spec_builders.h"
#include "cc/federated/spec_text.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::IsInvalid;
using testing::Near;
using testing::Random;

TEST(KeptWidthTest, RoundsUpInIntegers) {
  EXPECT_EQ(KeptWidth(10, 1, 0.3), 3);
  EXPECT_EQ(KeptWidth(100, 1, 0.07), 7);
  EXPECT_EQ(KeptWidth(10, 1, 0.1F), 1);
  EXPECT_EQ(KeptWidth(3, 1, 2.0 / 3), 2);
  EXPECT_EQ(KeptWidth(128, 1, 0.3), 39);
  EXPECT_EQ(KeptWidth(128, 8, 0.3), 40);
  EXPECT_EQ(KeptWidth(128, 8, 1e-300), 8);
  for (int size = 1; size < 300; ++size) {
    for (int percent = 1; percent <= 100; ++percent)
      ASSERT_EQ(KeptWidth(size, 1, percent / 100.0), (size * percent + 99) / 100);
  }
}

TEST(SpecTextTest, ReadsWhatItWritesAndWhatPeopleType) {
  const std::string text =
      "group D 8 scaled multiple 2\ngroup V 3 labels\nparameter \"a \\\"b\\\"\" [2*D + D, "
      "V]\ncounter n []\nalias m n\nfull_width_calls 1\n";
  EXPECT_EQ(ModelSpecText(ParseModelSpec(text).value()), text);
  EXPECT_EQ(
      ModelSpecText(
          ParseModelSpec("\xEF\xBB\xBF# mine\r\n\r\nGroup\tD 8 Scaled # why\rparameter w[ D*2 ,3 ]")
              .value()),
      "group D 8 scaled\nparameter w [D*2, 3]\n");
}

TEST(SpecTextTest, NamesEachMistake) {
  for (const auto& [text, words] :
       std::map<std::string, std::string>{{"\nparamter w [2]", "line 2"},
                                          {"group D 8 narrow", "scaled"},
                                          {"group D 0 fixed", "group \"D\": its size"},
                                          {"group 2D 8 fixed", "no digit first"},
                                          {"group D 8 scaled multiple 3", "3 does not divide"},
                                          {"group D 1 fixed\ngroup D 1 fixed", "defined twice"},
                                          {"parameter w [D]", "\"D\" is neither"},
                                          {"parameter w [2", "expected one of"},
                                          {"parameter w [2] x", "the line's end"},
                                          {"parameter \"w [2]", "not closed"},
                                          {"alias a b", "alias of \"b\""},
                                          {"parameter w []\nlocal w []", "listed twice"},
                                          {"parameter w [2000000000, 2000000000]", "2^40"},
                                          {"parameter w [2000000000*2]", "positions"}}) {
    EXPECT_THAT(ParseModelSpec(text), IsInvalid(words)) << text;
  }
  EXPECT_THAT(MlpSpec({3}), IsInvalid("needs the widths"));
  EXPECT_THAT(TransformerSpec({10, 4, 10, 3}), IsInvalid("must divide"));
}

// Biases and norms too, or mistakes would hide.
TensorMap RandomWeights(const proto::ModelSpec& spec) {
  const ModelLayout layout = ModelLayout::Of(spec).value();
  TensorMap weights;
  for (const ModelLayout::Tensor& each : layout.tensors) {
    weights[each.name] = each.alias_of.empty() ? 0.3 * Random(layout.Shape(each, 1), weights.size())
                                               : weights.at(each.alias_of);
  }
  return weights;
}

at::Tensor Linear(const TensorMap& w, const std::string& name, const at::Tensor& x) {
  return at::linear(x, w.at(name + ".weight"), w.at(name + ".bias"));
}

at::Tensor Transformer(const TensorMap& w, const at::Tensor& tokens, int64_t heads) {
  const auto norm = [&](const std::string& name, const at::Tensor& x) {
    return at::layer_norm(x, {x.size(-1)}, w.at(name + ".weight"), w.at(name + ".bias"));
  };
  at::Tensor x = w.at("token.weight").index_select(0, tokens) + w.at("position.weight");
  const at::Tensor future = at::full({x.size(0), x.size(0)}, -1e9F).triu(1);
  for (const std::string layer : {"layers.0.", "layers.1."}) {
    std::vector<at::Tensor> qkv =
        w.count(layer + "qkv.weight") > 0
            ? Linear(w, layer + "qkv", x).chunk(3, -1)
            : std::vector{Linear(w, layer + "q", x), Linear(w, layer + "k", x),
                          Linear(w, layer + "v", x)};
    for (at::Tensor& each : qkv) each = each.reshape({x.size(0), heads, -1}).transpose(0, 1);
    const at::Tensor attended = (qkv[0].matmul(qkv[1].transpose(1, 2)) + future)
                                    .softmax(-1)
                                    .matmul(qkv[2])
                                    .transpose(0, 1)
                                    .flatten(1);
    x = norm(layer + "norm1", x + Linear(w, layer + "out", attended));
    x = norm(layer + "norm2", x + Linear(w, layer + "ff2", Linear(w, layer + "ff1", x).relu()));
  }
  return Linear(w, "decoder", x);
}

at::Tensor ResNet(const TensorMap& w) {
  const auto layer = [&](const std::string& name, const std::string& norm, const at::Tensor& x) {
    const auto of = [&](const char* part) { return w.at(norm + part).view({-1, 1, 1}); };
    const at::Tensor& kernel = w.at(name + ".weight");
    return (at::conv2d(x, kernel, {}, 1, kernel.size(-1) / 2) - of(".running_mean")) /
               of(".running_var").exp() * of(".weight") +
           of(".bias");
  };
  at::Tensor x = layer("conv1", "bn1", Random({1, 3, 5, 5}, 0)).relu();
  for (const std::string block : {"layer1.0.", "layer2.0.", "layer2.1."}) {
    const at::Tensor inner =
        layer(block + "conv2", block + "bn2", layer(block + "conv1", block + "bn1", x).relu());
    x = (inner +
         (block == "layer2.0." ? layer(block + "downsample.0", block + "downsample.1", x) : x))
            .relu();
  }
  return Linear(w, "fc", x.mean({2, 3}));
}

bool PassesThePermutationTest(const proto::ModelSpec& spec,
                              absl::FunctionRef<at::Tensor(const TensorMap&)> forward) {
  const TensorMap weights = RandomWeights(spec);
  const TensorMap permuted = CutAtRandom(spec, weights).value();
  EXPECT_FALSE(absl::c_all_of(
      weights, [&](const auto& each) { return each.second.equal(permuted.at(each.first)); }));
  EXPECT_EQ(forward(CutAtRandom(spec, weights, 0.3).value()).sizes(), forward(weights).sizes());
  return Near(forward(permuted), forward(weights), 1e-4);
}

TEST(SpecBuildersTest, EachPassesThePermutationTest) {
  EXPECT_TRUE(PassesThePermutationTest(MlpSpec({4, 9, 7, 3}).value(), [](const TensorMap& w) {
    return Linear(w, "fc3", Linear(w, "fc2", Linear(w, "fc1", Random({2, 4}, 0)).relu()).relu());
  }));
  EXPECT_TRUE(PassesThePermutationTest(ResNetSpec({3, 3, {6, 10}, {1, 2}, 4}).value(), ResNet));
  for (const bool fused : {false, true}) {
    EXPECT_TRUE(PassesThePermutationTest(
        TransformerSpec({11, 5, 16, 2, 12, 2, fused, /*tied=*/fused}).value(),
        [](const TensorMap& w) { return Transformer(w, at::arange(5), 2); }));
  }
}

TEST(SpecBuildersTest, UnrelatedIndicesForQueriesAndKeysOrAcrossAResidualFailIt) {
  const std::string text = ModelSpecText(TransformerSpec({11, 5, 16, 2, 12, 2}).value());
  for (const auto& [right, wrong] : std::map<std::string, std::string>{
           {"0.k.weight [H*layers.0.qk", "0.k.weight [H*layers.1.qk"},
           {"0.out.weight [D", "0.out.weight [H*layers.1.v"}}) {
    const proto::ModelSpec spec =
        ParseModelSpec(absl::StrReplaceAll(text, {{right, wrong}})).value();
    const TensorMap weights = RandomWeights(spec);
    EXPECT_FALSE(Near(Transformer(CutAtRandom(spec, weights).value(), at::arange(5), 2),
                      Transformer(weights, at::arange(5), 2), 1e-4));
  }
}

TEST(SpecBuildersTest, AGlobalTransformerChangesAndImproves) {
  const proto::ModelSpec spec = TransformerSpec({11, 5, 16, 2, 12, 2}).value();
  proto::Federation settings;
  settings.set_clients(4);
  for (const double rate : {1.0, 0.5}) settings.add_rates()->set_rate(rate);
  const std::shared_ptr<FederatedServer> server =
      FederatedServer::Create(spec, RandomWeights(spec), settings).value();
  const auto loss = [](const TensorMap& w) {
    return at::cross_entropy_loss(Transformer(w, at::arange(5), 2), at::arange(5) + 3);
  };
  const auto before = loss(server->Weights().value()).item<float>();
  const auto train = [&](ClientTask& task) {
    for (auto& [name, weight] : task.weights) weight.requires_grad_();
    loss(task.weights).backward();
    for (auto& [name, weight] : task.weights) weight = weight.detach() - 0.3 * weight.grad();
    task.samples = 1;
    return absl::OkStatus();
  };
  for (int round = 0; round < 60; ++round)
    ASSERT_OK(server->SimulateRound(
        [&](int64_t id) { return FederatedClient(SimulatedLink(server), {id}).RunOnce(train); }));
  EXPECT_LT(loss(server->Weights().value()).item<float>(), before / 4);
}

}  // namespace

}  // namespace gradwire
