// Holds the optimizers to what PyTorch and the methods' own packages have computed; see
// tests/samples/write_optimizer_samples.py.

#include <ATen/TensorOperators.h>
#include <gtest/gtest.h>

#include "cc/base/file_system.h"
#include "cc/tensor/safetensors.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "cc/worker/parameter_server.h"

namespace gradwire {
namespace {

TensorMap Recorded() {
  const auto file = FileSystem::Posix().Open("tests/samples/optimizers/recorded.safetensors");
  return ReadSafetensors(*file.value()).value();
}

// Returns how far the weights and their average end from the record, over how far those have moved.
double ErrorFrom(const std::string& name, const AnyFormula& algorithm, int moment_bits = 32) {
  const TensorMap recorded = Recorded();
  Optimizer optimizer{algorithm, /*weight_decay=*/0.1};
  optimizer.ema_decay = 0.9;
  optimizer.moment_bits = moment_bits;
  const auto server = ParameterServer::Create(optimizer).value();
  const at::Tensor weight = testing::Trainable(recorded.at("start"));
  EXPECT_OK(server->Register("hidden.weight", {weight}));
  EXPECT_OK(server->Register("head.weight", {testing::Trainable(testing::Random({2, 12}, 1))}));
  for (int64_t step = 0; step < recorded.at("gradients").size(0); ++step) {
    weight.mutable_grad() = recorded.at("gradients")[step].clone();
    EXPECT_OK(server->Step(0.05 / static_cast<double>(1 + step)));
  }
  const auto error = [&](const at::Tensor& wanted) {
    return ((weight.detach() - wanted).norm() / (wanted - recorded.at("start")).norm())
        .item<double>();
  };
  double of_average = 1;
  EXPECT_OK(server->WithEma([&] { of_average = error(recorded.at(name + "/ema")); }));
  return std::max(error(recorded.at(name)), of_average);
}

TEST(RecordedTest, PyTorchsVariantsGiveItsWeights) {
  EXPECT_LT(ErrorFrom("sgd", TorchSgd{0.9}), 1e-5);
  EXPECT_LT(ErrorFrom("nesterov", TorchSgd{0.9, true}), 1e-5);
  EXPECT_LT(ErrorFrom("adam", TorchAdam{0.9, 0.999, 0.01}), 1e-5);
  EXPECT_LT(ErrorFrom("adamw", TorchAdamW{0.9, 0.999, 0.01}), 1e-5);
}

TEST(RecordedTest, SmallMomentsStayNearPyTorchsWeights) {
  EXPECT_LT(ErrorFrom("adamw", TorchAdamW{0.9, 0.999, 0.01}, 16), 0.005);
  EXPECT_LT(ErrorFrom("adamw", TorchAdamW{0.9, 0.999, 0.01}, 8), 0.06);
}

TEST(RecordedTest, TheLossIsScaledAsByGradScaler) {
  const TensorMap recorded = Recorded();
  RunOptions options;
  options.loss_scaling = {65536, /*growth_interval=*/3};
  const auto server = ParameterServer::Create({TorchSgd{0.9}}, options).value();
  const at::Tensor weight = testing::Trainable(recorded.at("start"));
  ASSERT_OK(server->Register("w", {weight}));
  for (int64_t step = 0; step < recorded.at("gradients").size(0); ++step) {
    const at::Tensor loss = (weight * recorded.at("gradients")[step]).sum();
    server->ScaleLoss(loss * (step % 7 == 1 ? 1e38 : 1)).backward();
    ASSERT_OK(server->Step(0.05));
    EXPECT_EQ(server->progress().loss_scale, recorded.at("scaled/scales")[step].item<double>());
  }
  EXPECT_TRUE(testing::Near(weight, recorded.at("scaled"), 1e-6));
}

TEST(RecordedTest, DjlsVariantsGiveOtherWeights) {
  EXPECT_GT(ErrorFrom("sgd", Sgd{0.9}), 0.1);
  EXPECT_GT(ErrorFrom("adamw", AdamW{0.9, 0.999, 0.01}), 0.1);
}

TEST(RecordedTest, LionAndLambGiveTheirPackagesWeights) {
  EXPECT_LT(ErrorFrom("lion", Lion{}), 1e-5);
  EXPECT_LT(ErrorFrom("lamb", Lamb{}), 1e-5);
}

// PyTorch multiplies in bfloat16, even on the CPU.
TEST(RecordedTest, MuonGivesPyTorchsWeightsUpToItsRounding) {
  EXPECT_LT(ErrorFrom("muon", Muon{}), 0.02);
  EXPECT_LT(ErrorFrom("muon-matched", Muon{0.95, false, true}), 0.02);
}

}  // namespace
}  // namespace gradwire
