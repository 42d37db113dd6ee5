// What a program does with its checkpoints, besides resuming from the newest.

#include "cc/checkpoint/serving.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/ones.h>
#include <gtest/gtest.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/client/in_process.h"
#include "cc/tensor/safetensors.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "cc/worker/parameter_server.h"

namespace gradwire {
namespace {

using testing::AllNear;
using testing::Equal;
using testing::FailsWith;
using testing::Random;
using Code = absl::StatusCode;

// Each step takes 1 from "body.weight", which "head.weight" is tied to.
struct Program {
  static torch::jit::Module NewModule() {
    torch::jit::Module body("Body");
    body.register_parameter("weight", testing::Trainable(testing::Floats({0, 10})), false);
    body.register_parameter("table", Random({300000}, 1), false);
    body.register_buffer("count", testing::Floats({0}));
    torch::jit::Module head("Head");
    head.register_parameter("weight", body.attr("weight").toTensor(), false);
    torch::jit::Module whole("Whole");
    whole.register_module("body", body);
    whole.register_module("head", head);
    return whole;
  }

  explicit Program(const std::string& folder, const Cluster& cluster = {}, int keep = 3) {
    RunOptions options;
    options.checkpoint = {folder, /*every_steps=*/1, keep};
    options.cluster = cluster;
    Optimizer optimizer{Sgd{}};
    optimizer.ema_decay = 0.5;
    server = ParameterServer::Create(optimizer, options).value();
    EXPECT_OK(server->RegisterAll(module.named_parameters()));
    EXPECT_OK(server->RegisterAllBuffers(module.named_buffers()));
    EXPECT_OK(server->Resume());
  }

  void Step(int steps = 1) const {
    for (; steps > 0; --steps) {
      weight.sum().backward();
      ToMap(module.named_buffers())["body.count"].add_(1);
      EXPECT_OK(server->Step(1));
    }
  }

  torch::jit::Module module = NewModule();
  at::Tensor weight = ToMap(module.named_parameters())["body.weight"];
  std::unique_ptr<ParameterServer> server;
};

float FirstOf(const TensorMap& weights, const char* name) {
  return weights.at(name)[0].item<float>();
}

TensorMap ReadFile(const std::string& file) {
  return ReadSafetensors(*FileSystem::Posix().Open(file).value()).value();
}

TEST(ServingTest, ATorchScriptModuleResumesToTheBit) {
  const auto train = [](const std::string& folder, int steps) {
    torch::jit::Module module = torch::jit::load("cc/testing/gated.pt");
    RunOptions options;
    options.checkpoint = {folder};
    const auto server = ParameterServer::Create({Adam{}}, options).value();
    const at::Tensor weight = module.attr("weight").toTensor().requires_grad_();
    EXPECT_OK(server->RegisterAll(module.named_parameters()));
    EXPECT_OK(server->Resume());
    for (; steps > 0; --steps) {
      module.forward({Random({32, 64}, 1)}).toTensor().square().sum().backward();
      EXPECT_OK(server->Step(0.1));
    }
    return weight;
  };
  const std::string folder = testing::NewFolder();
  train(folder, 5);
  EXPECT_TRUE(Equal(train(folder, 5), train(testing::NewFolder(), 10)));
}

TEST(ServingTest, LoadsAndExportsTheWeightsOrTheirAverages) {
  const std::string folder = testing::NewFolder();
  {
    Program program(folder);
    program.Step(3);
    ASSERT_OK(program.server->SaveEma(folder + "/live.safetensors"));
  }
  const torch::jit::Module fresh = Program::NewModule();
  ASSERT_OK(LoadWeights(folder, fresh));
  EXPECT_EQ(FirstOf(ToMap(fresh.named_parameters()), "head.weight"), -3);
  EXPECT_EQ(FirstOf(ToMap(fresh.named_buffers()), "body.count"), 3);
  ASSERT_OK(ExportWeights(folder, folder + "/all.safetensors", {/*ema=*/true}));
  const TensorMap exported = ReadFile(folder + "/all.safetensors");
  EXPECT_EQ(FirstOf(exported, "head.weight"), -2.25);
  EXPECT_TRUE(Equal(exported.at("body.table"), Random({300000}, 1)));
  EXPECT_TRUE(AllNear(ReadFile(folder + "/live.safetensors"), exported));
  ASSERT_OK(LoadWeights(folder, fresh.attr("body").toModule(), {true, "body."}));
  EXPECT_EQ(FirstOf(ToMap(fresh.named_parameters()), "body.weight"), -2.25);
  EXPECT_THAT(LoadWeights(folder, fresh, {false, "body."}),
              FailsWith(Code::kFailedPrecondition, "absent there"));
  EXPECT_THAT(ReadWeights(folder, {false, "neck."}).status(),
              testing::IsInvalid("no name starts with"));
  EXPECT_THAT(ReadWeights("tests/samples/checkpoint-version-1", {true}).status(),
              FailsWith(Code::kFailedPrecondition, "has no average"));
}

TEST(ServingTest, ACheckpointHasTheModelsOwnWeightsWhileThatHasItsAverage) {
  for (const int workers : {1, 2}) {
    const std::string folder = testing::NewFolder();
    const std::vector<Cluster> clusters =
        workers == 1 ? std::vector<Cluster>(1) : InProcessCluster(workers);
    testing::InThreads(workers, [&](int rank) {
      Program program(folder, clusters[rank]);
      program.Step(3);
      ASSERT_OK(program.server->WithEma([&] {
        EXPECT_THAT(program.server->Step(1),
                    FailsWith(Code::kFailedPrecondition, "has the average"));
        EXPECT_OK(program.server->SaveCheckpoint());
        EXPECT_OK(program.server->Stop());
        EXPECT_EQ(program.weight[0].item<float>(), -2.25);
      }));
      EXPECT_EQ(program.weight[0].item<float>(), -3);
    });
    EXPECT_EQ(Program(folder).weight[0].item<float>(), -3);
    EXPECT_EQ(FirstOf(ReadWeights(folder, {/*ema=*/true}).value(), "body.weight"), -2.25);
  }
}

TEST(ServingTest, ASaveThatStartsAnotherJobLeavesTheLoanAsItIs) {
  Optimizer optimizer{Sgd{}};
  optimizer.ema_decay = 0.5;
  testing::TestWorker worker({{"w", testing::Trainable(testing::Floats({0}))}}, optimizer,
                             testing::Saving(testing::Compressing("exact"), testing::NewFolder()));
  for (int step = 0; step < 3; ++step) ASSERT_OK(worker.Step({{"w", testing::Floats({1})}}, 1));
  ASSERT_OK(worker.server->Register("late", {testing::Trainable(testing::Floats({0}))}));
  ASSERT_OK(worker.server->WithEma([&] { EXPECT_OK(worker.server->SaveCheckpoint()); }));
  EXPECT_EQ(FirstOf(worker.Values(), "w"), -3);
}

TEST(ServingTest, KeepsTheBestThroughRestartsAndGoesBackToIt) {
  for (const int workers : {1, 2}) {
    const std::string folder = testing::NewFolder();
    const auto run = [&](const std::vector<double>& losses, const std::vector<bool>& are_best) {
      const std::vector<Cluster> clusters =
          workers == 1 ? std::vector<Cluster>(1) : InProcessCluster(workers);
      testing::InThreads(workers, [&](int rank) {
        Program program(folder, clusters[rank], /*keep=*/2);
        for (size_t i = 0; i < losses.size(); ++i) {
          program.Step();
          EXPECT_EQ(program.server->KeepIfBest(rank == 0 ? losses[i] : -1, true).value(),
                    are_best[i]);
        }
        if (rank == 0) {
          EXPECT_THAT(GoBack(folder, 1), FailsWith(Code::kUnavailable, "is using"));
        }
      });
    };
    run({NAN, 5, 3, 4}, {false, true, true, false});
    run({3, 3.5}, {false, false});
    EXPECT_EQ(FirstOf(ReadWeights(folder + "/best").value(), "body.weight"), -3);
    EXPECT_EQ(CheckpointSteps(folder).value(), (std::vector<int64_t>{6, 5, 3}));
    EXPECT_THAT(GoBack(folder, 4), FailsWith(Code::kNotFound, "Its steps are: 6, 5, 3"));
    ASSERT_OK(GoBack(folder, 3));
    EXPECT_EQ(CheckpointSteps(folder).value(), (std::vector<int64_t>{3, 6, 5}));
    run({2}, {true});
    EXPECT_EQ(FirstOf(ReadWeights(folder + "/best").value(), "body.weight"), -4);
  }
}

TEST(ServingTest, WritesFrozenWeightsAgainOnlyIfTheyHaveChangedOrAreDamaged) {
  for (const bool in_job : {false, true}) {
    const std::string folder = testing::NewFolder();
    Program program(folder, in_job ? InProcessCluster(1, 1)[0] : Cluster(), /*keep=*/9);
    const auto save = [&] {
      EXPECT_OK(program.server->SaveCheckpoint());
      const std::string path = ListCheckpoints(FileSystem::Posix(), folder).value()[0];
      EXPECT_LT(std::filesystem::file_size(path + "/model.tensors"), 1000);
      return path + "/frozen.tensors";
    };
    const std::string first = save();
    program.Step();
    EXPECT_TRUE(std::filesystem::equivalent(save(), first));
    ToMap(program.module.named_parameters())["body.table"][7].add_(1);
    const std::string changed = save();
    EXPECT_FALSE(std::filesystem::equivalent(changed, first));
    std::fstream(changed, std::ios::in | std::ios::out).seekp(5000) << "damage";
    EXPECT_FALSE(std::filesystem::equivalent(save(), changed));
    EXPECT_TRUE(Equal(ReadWeights(folder).value().at("body.table"),
                      ToMap(program.module.named_parameters())["body.table"]));
  }
}

// Two steps of it made tests/samples/checkpoint-version-2.
TensorMap TrainSample(const std::string& folder, int steps) {
  Optimizer adam{TorchAdamW{}, 0.1};
  adam.moment_bits = 8;
  adam.ema_decay = 0.5;
  Recipe recipe(adam);
  adam.moment_bits = 16;
  recipe.AddNames("bias").optimizer = adam;
  RunOptions options = testing::Saving({}, folder, 0);
  options.loss_scaling = {1024, 3};
  const auto server = ParameterServer::Create(recipe, options).value();
  const auto start = [](int64_t size) { return at::ones({size}).cumsum(0); };
  TensorMap model = {{"weight", testing::Trainable(start(40))},
                     {"bias", testing::Trainable(start(3))},
                     {"frozen", at::ones({1 << 18})}};
  for (const auto& [name, tensor] : model) EXPECT_OK(server->Register(name, {tensor}));
  EXPECT_OK(server->Resume());
  while (server->progress().steps < steps) {
    server->ScaleLoss(model["weight"].square().sum() - model["bias"].square().sum()).backward();
    EXPECT_OK(server->Step(0.25));
  }
  EXPECT_OK(server->Finish());
  TensorMap result = ReadWeights(folder, {/*ema=*/true}).value();
  result["scale"] = testing::Floats({static_cast<float>(server->progress().loss_scale)});
  return result;
}

TEST(ServingTest, TheStoredSampleOfVersion2ResumesToTheBit) {
  const std::string folder = testing::NewFolder();
  std::filesystem::copy("tests/samples/checkpoint-version-2", folder,
                        std::filesystem::copy_options::recursive);
  EXPECT_EQ(CheckpointSteps(folder).value(), std::vector<int64_t>{2});
  EXPECT_TRUE(AllNear(TrainSample(folder, 4), TrainSample(testing::NewFolder(), 4)));
}

}  // namespace
}  // namespace gradwire
