#include "cc/worker/parameter_server.h"

#include <ATen/ops/embedding.h>
#include <ATen/ops/ones.h>
#include <gtest/gtest.h>

#include <cmath>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "cc/testing/fake_devices.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::AllZero;
using testing::Equal;
using testing::FakeDevice;
using testing::Floats;
using testing::IsInvalid;
using testing::Near;
using testing::Random;
using testing::Trainable;
using Tensors = std::vector<at::Tensor>;

std::unique_ptr<ParameterServer> Serve(const Optimizer& optimizer, const Tensors& replicas) {
  auto server = ParameterServer::Create(optimizer).value();
  EXPECT_OK(server->Register("w", replicas));
  return server;
}

TEST(ParameterServerTest, RefusesBadSettingsAndParameters) {
  EXPECT_THAT(ParameterServer::Create({Adam{1}}), IsInvalid("beta1"));
  const auto server = Serve({Sgd{}}, {Floats({1})});
  EXPECT_THAT(server->Register("w", {Floats({1})}),
              testing::FailsWith(absl::StatusCode::kAlreadyExists, "\"w\""));
  EXPECT_THAT(server->Register("n", {Floats({1}).to(at::kInt)}), IsInvalid("\"n\""));
  EXPECT_OK(server->Register("n", {Floats({1})}));
}

TEST(ParameterServerTest, CountsOnceAStepAndNotARefusedOne) {
  Optimizer optimizer{Sgd{}};
  optimizer.begin_count = 5;
  const auto server = Serve(optimizer, {Trainable(Floats({1})), Trainable(Floats({1}))});
  std::vector<int64_t> counts;
  const auto schedule = [&](absl::string_view name, int64_t count) {
    EXPECT_EQ(name, "w");
    counts.push_back(count);
    return 1.0;
  };
  ASSERT_OK(server->Step(schedule));
  EXPECT_THAT(server->Step(std::nan("")), IsInvalid("learning rate"));
  ASSERT_OK(server->Step(schedule));
  EXPECT_EQ(counts, (std::vector<int64_t>{6, 7}));
  EXPECT_EQ(server->count(), 7);
}

TEST(ParameterServerTest, UpdatesAParameterWithNoGradientWithZeros) {
  for (const at::ScalarType type : {at::kFloat, at::kDouble}) {
    const at::Tensor weight = Trainable(Floats({4}).to(type));
    ASSERT_OK(Serve({Sgd{}, /*weight_decay=*/0.25}, {weight})->Step(1));
    EXPECT_TRUE(Equal(weight, Floats({3})));
  }
}

TEST(ParameterServerTest, SeparatesGradientsThatAutogradPutInOneMemory) {
  for (const char* compression : {"", "exact"}) {
    for (const bool release : {false, true}) {
      RunOptions options;
      options.release_gradients = release;
      if (*compression != 0) options.compression = Compression::Parse(compression).value();
      const auto server = ParameterServer::Create({Sgd{}}, options).value();
      const Tensors weights = {Trainable(Floats({0, 0})), Trainable(Floats({0, 0})),
                               Trainable(Floats({0, 0}))};
      for (size_t i = 0; i < weights.size(); ++i)
        ASSERT_OK(server->Register(std::to_string(i), {weights[i]}));
      for (int step = 0; step < 3; ++step) {
        const auto row = [&](size_t i) { return weights[i].reshape({1, 2}); };
        row(0).add(row(1)).add(row(2)).mul(3).sum().backward();
        ASSERT_TRUE(step > 0 || weights[0].grad().is_alias_of(weights[1].grad()));
        ASSERT_OK(server->Step(1));
      }
      for (const at::Tensor& each : weights) EXPECT_TRUE(Equal(each, Floats({-9, -9})));
    }
  }
}

TEST(ParameterServerTest, ReleasesOnlyTheGradientsThatNothingElseHolds) {
  for (const char* compression : {"", "exact", "topk:1"}) {
    RunOptions options;
    options.release_gradients = options.skip_non_finite = true;
    if (*compression != 0) options.compression = Compression::Parse(compression).value();
    const auto server = ParameterServer::Create({Sgd{}}, options).value();
    const Tensors weights = {Trainable(Floats({1})), Trainable(Floats({1})),
                             Trainable(Floats({1}))};
    for (size_t i = 0; i < weights.size(); ++i) {
      ASSERT_OK(server->Register(std::to_string(i), {weights[i]}));
      weights[i].mutable_grad() = Floats({3});
    }
    const at::Tensor held = weights[1].grad();
    const at::Tensor view = weights[2].grad().view(-1);
    ASSERT_OK(server->Step(1));
    for (const at::Tensor& each : weights) EXPECT_TRUE(Equal(each, Floats({-2})));
    EXPECT_FALSE(weights[0].grad().defined());
    EXPECT_TRUE(held.is_same(weights[1].grad()) && AllZero(held));
    EXPECT_TRUE(view.is_alias_of(weights[2].grad()) && AllZero(view));

    weights[0].mutable_grad() = Floats({NAN});
    ASSERT_OK(server->Step(1));
    EXPECT_EQ(server->progress().skipped_steps, 1);
    EXPECT_FALSE(weights[0].grad().defined());
  }
}

TEST(ParameterServerTest, SkipsAFrozenParameter) {
  const at::Tensor weight = Trainable(Floats({4}), Floats({1}));
  const auto server = Serve({Sgd{}}, {weight});
  weight.set_requires_grad(false);
  ASSERT_OK(server->Step(1));
  EXPECT_TRUE(Equal(weight, Floats({4})));
  weight.set_requires_grad(true);
  ASSERT_OK(server->Step(1));
  EXPECT_TRUE(Equal(weight, Floats({3})));
}

TEST(ParameterServerTest, TakesScalarsAndEmptyTensors) {
  for (const at::ScalarType type : {at::kFloat, at::kHalf}) {
    const at::Tensor scalar = Trainable(at::ones({}, type), at::ones({}, type));
    const auto server = Serve({Sgd{0.9}}, {scalar});
    ASSERT_OK(
        server->Register("empty", {Trainable(at::ones({0, 3}, type), at::ones({0, 3}, type))}));
    ASSERT_OK(server->Step(1));
    EXPECT_TRUE(AllZero(scalar));
  }
}

TEST(ParameterServerTest, AutogradRefusesAGraphFromBeforeTheStep) {
  const at::Tensor weight = Trainable(Floats({2}));
  const at::Tensor loss = weight.mul(weight).sum();
  ASSERT_OK(Serve({Sgd{}}, {weight})->Step(1));
  EXPECT_THROW(loss.backward(), c10::Error);
}

TEST(ParameterServerTest, ASparseGradientCountsAsItsDenseForm) {
  const at::Tensor rows = Floats({0, 2, 2}).to(at::kLong);
  Tensors results;
  for (const bool sparse : {true, false}) {
    const Tensors tables = {Trainable(Random({4, 3}, 1)), Trainable(Random({4, 3}, 1))};
    const auto server = Serve({Adam{}, /*weight_decay=*/0.1}, tables);
    for (int step = 0; step < 3; ++step) {
      for (const at::Tensor& table : tables) {
        at::embedding(table, rows, -1, false, sparse).square().sum().backward();
        ASSERT_EQ(table.grad().is_sparse(), sparse);
      }
      ASSERT_OK(server->Step(0.1));
      EXPECT_TRUE(AllZero(tables[1].grad()));
    }
    results.push_back(tables[1]);
  }
  EXPECT_TRUE(Equal(results[0], results[1]));
}

TEST(ParameterServerTest, StepsFromSeveralThreadsAllCount) {
  const at::Tensor weight = Trainable(Floats({1}));
  const auto server = Serve({Sgd{}, /*weight_decay=*/0.5}, {weight});
  const auto run = [&] {
    for (int step = 0; step < 50; ++step) EXPECT_OK(server->Step(1));
  };
  std::thread other(run);
  run();
  other.join();
  EXPECT_EQ(weight.item<float>(), std::ldexp(1.0F, -100));
}

class NarrowTypeTest : public ::testing::TestWithParam<at::ScalarType> {};

TEST_P(NarrowTypeTest, IsTheFloat32ResultRounded) {
  const at::Tensor narrow = Trainable(Random({50}, 1).to(GetParam()));
  const at::Tensor wide = Trainable(narrow.to(at::kFloat));
  const auto server = Serve({Sgd{0.9}}, {narrow});
  ASSERT_OK(server->Register("wide", {wide}));
  const at::Tensor start = narrow.detach().clone();
  for (int step = 0; step < 300; ++step) {
    narrow.mutable_grad() = Random({50}, step).abs().to(GetParam());
    wide.mutable_grad() = narrow.grad().to(at::kFloat);
    // Each change alone is too small for the narrow type to show.
    ASSERT_OK(server->Step(1e-5));
  }
  EXPECT_TRUE(Equal(narrow, wide.to(GetParam())));
  EXPECT_TRUE(narrow.lt(start).all().item<bool>());
}

TEST_P(NarrowTypeTest, FollowsAWeightThatTheProgramWrites) {
  const at::Tensor weight = Trainable(Floats({1, 1}).to(GetParam()));
  const auto server = Serve({Sgd{}}, {weight});
  ASSERT_OK(server->Step(1));
  weight.detach()[1] = 8;
  weight.mutable_grad() = Floats({1, 1}).to(GetParam());
  ASSERT_OK(server->Step(1));
  EXPECT_TRUE(Equal(weight, Floats({0, 7})));
}

TEST_P(NarrowTypeTest, SumsReplicasInFloat32) {
  const at::Tensor zero = Floats({0}).to(GetParam());
  const at::Tensor large = Floats({49152}).to(GetParam());
  const Tensors replicas = {Trainable(zero, large), Trainable(zero, large)};
  ASSERT_OK(Serve({Sgd{}}, replicas)->Step(1.0 / 1024));
  EXPECT_TRUE(Equal(replicas[1], Floats({-96})));
}

INSTANTIATE_TEST_SUITE_P(, NarrowTypeTest, ::testing::Values(at::kHalf, at::kBFloat16),
                         ::testing::PrintToStringParamName());

TEST(DevicesTest, MixingFakeDevicesThrows) {
  const at::Tensor one = Floats({1}).to(FakeDevice(1));
  EXPECT_THROW(one.add_(Floats({1}).to(FakeDevice(2))), c10::Error);
  EXPECT_THROW(one.add_(Floats({1})), c10::Error);
  EXPECT_TRUE(Equal(one.add(one), Floats({2})));
}

TEST(DevicesTest, ReplicasOnDifferentDevicesEqualReplicasOnTheHost) {
  const std::vector<std::vector<at::Device>> layouts = {
      {at::kCPU, at::kCPU, at::kCPU, at::kCPU},
      {FakeDevice(0), FakeDevice(1), FakeDevice(2), FakeDevice(3)},
      {FakeDevice(3), at::kCPU, FakeDevice(1), FakeDevice(1)},
      {at::kCPU, FakeDevice(0), FakeDevice(1), FakeDevice(2)},
  };
  for (const at::ScalarType type : {at::kFloat, at::kHalf}) {
    const auto server = ParameterServer::Create({Adam{}}).value();
    std::vector<Tensors> parameters;
    for (const std::vector<at::Device>& devices : layouts) {
      Tensors& replicas = parameters.emplace_back();
      for (const at::Device device : devices)
        replicas.push_back(Trainable(Random({5, 7}, 0).to(device, type)));
      ASSERT_OK(server->Register(std::to_string(parameters.size()), replicas));
    }
    for (int step = 1; step <= 5; ++step) {
      for (const Tensors& replicas : parameters) {
        for (int i = 0; i < 4; ++i)
          replicas[i].mutable_grad() = Random({5, 7}, 4 * step + i).to(replicas[i].options());
      }
      ASSERT_OK(server->Step(0.01));
    }
    for (const Tensors& replicas : parameters) {
      EXPECT_TRUE(Near(replicas[0], parameters[0][0], 1e-6));
      for (const at::Tensor& replica : replicas) {
        EXPECT_TRUE(Equal(replica, replicas[0]));
        EXPECT_TRUE(AllZero(replica.grad()));
      }
    }
  }
}

}  // namespace
}  // namespace gradwire
