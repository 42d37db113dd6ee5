// Holds every recipe, in every setting, to the double-precision reference and to its own bits after
// a resume.

#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <tuple>

#include "cc/checkpoint/checkpoint_files.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/checkpoint/serving.h"
#include "cc/client/in_process.h"
#include "cc/testing/card.h"
#include "cc/testing/fake_driver.h"
#include "cc/testing/job.h"
#include "cc/testing/reference_optimizer.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "cc/worker/parameter_server.h"

namespace gradwire {
namespace {

using testing::AllNear;
using testing::IsInvalid;

constexpr int kSteps = 8;

// The first spans two segments, and ends within a group of small moments.
const std::vector<std::pair<std::string, std::vector<int64_t>>>& Shapes() {
  static const auto& shapes = *new std::vector<std::pair<std::string, std::vector<int64_t>>>{
      {"body.0.weight", {3, 22003}},
      {"body.0.bias", {5}},
      {"body.1.weight", {9, 2, 1, 2}},
      {"head.weight", {2, 9}}};
  return shapes;
}

// Multiples of 1/64, which every type and every sum holds exactly.
at::Tensor Numbers(at::IntArrayRef shape, uint64_t seed) {
  return testing::Random(shape, seed).clamp(-1.9, 1.9).mul(64).round().div(64);
}

double Rate(int step) { return 0.02 / (1 + 0.1 * step); }

struct Method {
  std::string name;
  Recipe recipe;
  // By parameter: what the manual says that it has, and the scale of its rate.
  std::vector<std::pair<Optimizer, double>> expected;
  // Of the error's norm, over that of the whole movement.
  double tolerance = 1e-4;
};

std::vector<Method> Methods() {
  const auto with = [](const AnyFormula& algorithm, double decay, int bits = 32) {
    Optimizer optimizer{algorithm, decay, /*rescale=*/0.5};
    optimizer.moment_bits = bits;
    optimizer.ema_decay = 0.75;
    return optimizer;
  };
  const auto for_all = [](const char* name, const Optimizer& optimizer, double tolerance = 1e-4) {
    return Method{name, Recipe(optimizer), {4, {optimizer, 1}}, tolerance};
  };
  Recipe grouped(with(TorchAdamW{}, 0.5));
  grouped.AddKinds({ParameterKind::kBias}).weight_decay = 0;
  grouped.AddNames("head.*").optimizer = {TorchSgd{0.9}};
  grouped.AddNames("body.*").rate_scale = 0.5;
  grouped.layer_decay = 0.5;
  const Optimizer muon = with(Muon{0.9, true, false, 0.25}, 0.1);
  const Optimizer rest = with(TorchAdamW{}, 0.1);
  return {{"Groups",
           grouped,
           {{with(TorchAdamW{}, 0.5), 0.125},
            {with(TorchAdamW{}, 0), 0.125},
            {with(TorchAdamW{}, 0.5), 0.25},
            {with(TorchSgd{0.9}, 0), 1}}},
          {"Muon", Recipe(muon), {{muon, 1}, {rest, 0.25}, {muon, 1}, {rest, 0.25}}},
          for_all("Lamb", with(Lamb{}, 0.1)),
          // These betas keep every blend a short binary fraction, whose sign is then beyond doubt.
          for_all("Lion", with(Lion{0.5, 0.75}, 0.1)),
          for_all("Adam16", with(AdamW{}, 0.1, 16), 0.01),
          for_all("Adam8", with(TorchAdam{}, 0.1, 8), 0.12)};
}

struct Setting {
  enum class Place : uint8_t { kPlain, kStrided, kDevice, kOwnKernel };

  std::string name;
  at::ScalarType type = at::kFloat;
  Place place = Place::kPlain;
  int replicas = 1;
  int workers = 1;
  std::string compression;
  // Whether it must agree with the reference.
  bool is_exact = true;
};

std::vector<Setting> Settings() {
  using Place = Setting::Place;
  return {{"Alone"},
          {"Replicas", at::kFloat, Place::kPlain, 2},
          {"Strided", at::kFloat, Place::kStrided},
          {"Float64", at::kDouble},
          {"Bfloat16", at::kBFloat16},
          {"Float16Replicas", at::kHalf, Place::kPlain, 2},
          {"DeviceReplicas", at::kFloat, Place::kDevice, 2},
          {"DeviceBfloat16", at::kBFloat16, Place::kDevice},
          {"OwnKernel", at::kFloat, Place::kOwnKernel},
          {"Cluster", at::kFloat, Place::kPlain, 1, 2},
          {"ClusterFloat64", at::kDouble, Place::kPlain, 1, 2},
          {"ClusterBfloat16", at::kBFloat16, Place::kPlain, 1, 2},
          {"LosslessGradients", at::kFloat, Place::kPlain, 1, 2, "topk:1; send=gradient"},
          {"Changes", at::kFloat, Place::kPlain, 1, 1, "send=change"},
          {"LossyChanges", at::kFloat, Place::kPlain, 1, 2, "up=topk:0.1; down=int8", false},
          {"LossyMemories", at::kFloat, Place::kPlain, 1, 2, "preset=mcm; qsgd:4", false}};
}

struct Outcome {
  TensorMap weights;
  TensorMap averages;
};

at::Tensor Placed(const at::Tensor& values, const Setting& setting, int replica) {
  at::Tensor typed = values.to(setting.type, false, /*copy=*/true);
  if (setting.place == Setting::Place::kPlain) return typed;
  if (setting.place != Setting::Place::kStrided) return typed.to(testing::Card(replica));
  return testing::Strided(typed.flatten()).view(typed.sizes());
}

TensorMap ValuesOf(const std::vector<std::vector<at::Tensor>>& model) {
  TensorMap values;
  for (size_t i = 0; i < model.size(); ++i) {
    values[Shapes()[i].first] = model[i][0].detach().cpu().clone();
    EXPECT_TRUE(testing::Equal(model[i].back().detach().cpu(), values[Shapes()[i].first]));
  }
  return values;
}

// Trains up to step `end`, from any checkpoint. Workers' gradients differ, and have the same mean.
Outcome TrainWorker(const Recipe& recipe, const Setting& setting, const RunOptions& options,
                    int end) {
  const auto server = ParameterServer::Create(recipe, options).value();
  std::vector<std::vector<at::Tensor>> model;
  for (const auto& [name, shape] : Shapes()) {
    std::vector<at::Tensor>& replicas = model.emplace_back();
    for (int i = 0; i < setting.replicas; ++i)
      replicas.push_back(Placed(Numbers(shape, model.size()), setting, i).requires_grad_());
    EXPECT_OK(server->Register(name, replicas));
  }
  EXPECT_OK(server->Resume());
  const double own = setting.workers == 1 ? 0 : 0.5 - options.cluster.rank;
  for (auto step = static_cast<int>(server->progress().steps); step < end; ++step) {
    for (size_t i = 0; i < model.size(); ++i) {
      const at::Tensor gradient = Numbers(Shapes()[i].second, 100 + 10 * step + i) + own;
      for (int replica = 0; replica < setting.replicas; ++replica)
        model[i][replica].mutable_grad() = Placed(gradient / setting.replicas, setting, replica);
    }
    EXPECT_OK(server->Step(Rate(step)));
    // To look at the average must leave training as it is.
    if (step == 2 && options.checkpoint) {
      EXPECT_OK(server->WithEma([] {}));
    }
  }
  EXPECT_OK(server->Finish());
  Outcome outcome;
  EXPECT_OK(server->WithEma([&] { outcome.averages = ValuesOf(model); }));
  outcome.weights = ValuesOf(model);
  return outcome;
}

Outcome Train(const Recipe& recipe, const Setting& setting, int end,
              const std::string& folder = "") {
  testing::UseOwnKernel(setting.place == Setting::Place::kOwnKernel);
  const std::vector<Cluster> clusters =
      setting.workers == 1 ? std::vector<Cluster>(1) : InProcessCluster(setting.workers, 3);
  std::vector<Outcome> outcomes(setting.workers);
  testing::InThreads(setting.workers, [&](int rank) {
    RunOptions options = testing::Compressing(setting.compression);
    if (!folder.empty()) options = testing::Saving(options, folder, 0);
    options.cluster = clusters[rank];
    outcomes[rank] = TrainWorker(recipe, setting, options, end);
  });
  EXPECT_TRUE(AllNear(outcomes.back().weights, outcomes[0].weights));
  EXPECT_TRUE(AllNear(outcomes.back().averages, outcomes[0].averages));
  return outcomes[0];
}

void ExpectLikeReference(const Method& method, const Outcome& outcome, at::ScalarType type) {
  for (size_t i = 0; i < Shapes().size(); ++i) {
    const auto& [name, shape] = Shapes()[i];
    const at::Tensor start = Numbers(shape, i + 1).flatten();
    const auto* first = start.const_data_ptr<float>();
    testing::ReferenceOptimizer reference(method.expected[i].first, {first, first + start.numel()},
                                          shape[0]);
    for (int step = 0; step < kSteps; ++step) {
      reference.Step(Numbers(shape, 100 + 10 * step + i).const_data_ptr<float>(),
                     Rate(step) * method.expected[i].second);
    }
    for (const auto& [actual, values] : {std::pair(outcome.weights.at(name), reference.weights()),
                                         std::pair(outcome.averages.at(name), reference.ema())}) {
      const at::Tensor wanted = at::tensor(at::ArrayRef(values));
      // The nearest number of a narrow type is as near as can be.
      const at::Tensor error = (actual.flatten() - wanted).abs() - (wanted.to(type) - wanted).abs();
      EXPECT_LT((error.norm() / (wanted - start).norm()).item<double>(), 2 * method.tolerance)
          << name;
    }
  }
}

class RecipesTest : public ::testing::TestWithParam<std::tuple<int, int>> {
 protected:
  // Tests run side by side, where spinning threads would only get in the way.
  void SetUp() override { at::set_num_threads(1); }

  const Method method_ = Methods()[std::get<0>(GetParam())];
  const Setting setting_ = Settings()[std::get<1>(GetParam())];
};

TEST_P(RecipesTest, AgreesWithTheReferenceAndResumesToTheBit) {
  if (setting_.type == at::kDouble && method_.recipe.optimizer.moment_bits < 32) {
    const auto server =
        ParameterServer::Create(method_.recipe,
                                testing::Compressing(setting_.workers > 1 ? "exact" : ""))
            .value();
    ASSERT_OK(server->Register("w", {testing::Trainable(Numbers({1}, 1).to(at::kDouble))}));
    EXPECT_THAT(server->Step(1), IsInvalid("\"w\": it is float64, which cannot be combined"));
    return;
  }
  const Outcome whole = Train(method_.recipe, setting_, kSteps);
  if (setting_.is_exact) ExpectLikeReference(method_, whole, setting_.type);
  const std::string folder = testing::NewFolder();
  Train(method_.recipe, setting_, 4, folder);
  const Outcome resumed = Train(method_.recipe, setting_, kSteps, folder);
  EXPECT_TRUE(AllNear(resumed.weights, whole.weights));
  EXPECT_TRUE(AllNear(resumed.averages, whole.averages));
  EXPECT_TRUE(AllNear(ReadWeights(folder, {/*ema=*/true}).value(), whole.averages));
  if (setting_.is_exact) {
    EXPECT_TRUE(AllNear(ReadWeights(folder).value(), whole.weights, 1e-6));
  }
  std::filesystem::remove_all(folder);
}

INSTANTIATE_TEST_SUITE_P(, RecipesTest,
                         ::testing::Combine(::testing::Range<int>(0, Methods().size()),
                                            ::testing::Range<int>(0, Settings().size())),
                         [](const auto& each) {
                           return Methods()[std::get<0>(each.param)].name +
                                  Settings()[std::get<1>(each.param)].name;
                         });

TEST(RecipesAcrossTest, AJobAndAWorkerAloneTakeOverFromEachOtherToTheBit) {
  const Setting alone = Settings()[0];
  const Setting cluster = Settings()[9];
  for (const Method& method : Methods()) {
    at::set_num_threads(1);
    const Outcome whole = Train(method.recipe, alone, kSteps);
    at::set_num_threads(2);
    const std::string folder = testing::NewFolder();
    Train(method.recipe, alone, 3, folder);
    Train(method.recipe, cluster, 6, folder);
    const Outcome mixed = Train(method.recipe, alone, kSteps, folder);
    EXPECT_TRUE(AllNear(mixed.weights, whole.weights)) << method.name;
    EXPECT_TRUE(AllNear(mixed.averages, whole.averages)) << method.name;
  }
}

TensorMap SavedState(const std::string& folder) {
  FileSystem& files = FileSystem::Posix();
  return ReadCheckpoint(files, ListCheckpoints(files, folder).value()[0])
      .value()
      .parts.at(kOptimizerPart);
}

TEST(RecipesAcrossTest, SmallMomentsHaveOneFormOnEveryPath) {
  for (const int method : {4, 5}) {
    std::vector<TensorMap> states;
    for (const int setting : {0, 2, 6}) {
      const std::string folder = testing::NewFolder();
      Optimizer optimizer = Methods()[method].recipe.optimizer;
      // Such moments are exact before they are rounded, whatever the operator.
      optimizer.algorithm = AdamW{0.5, 0.75};
      Train(Recipe(optimizer), Settings()[setting], 3, folder);
      states.push_back(SavedState(folder));
    }
    for (const char* name : {"body.0.weight/mean", "body.0.weight/variance"}) {
      EXPECT_EQ(states[0][name].nbytes(), method == 4 ? 66009 * 2 : 2063 * 34);
      EXPECT_TRUE(states[1][name].equal(states[0][name])) << name;
      EXPECT_TRUE(states[2][name].equal(states[0][name])) << name;
    }
  }
}

TEST(RecipesAcrossTest, AResumeNamesAChangedGroupOrConvertsWhatItCanKeep) {
  const std::string folder = testing::NewFolder();
  Recipe recipe = Methods()[0].recipe;
  Train(recipe, Settings()[0], 3, folder);
  const TensorMap before = SavedState(folder);
  recipe.groups[1].optimizer = {Lion{}};
  const auto resume = [&](bool allow) {
    RunOptions options = testing::Saving({}, folder);
    options.checkpoint->allow_optimizer_change =
        allow;  // NOLINT(bugprone-unchecked-optional-access)
    const auto server = ParameterServer::Create(recipe, options).value();
    for (const auto& [name, shape] : Shapes())
      EXPECT_OK(server->Register(name, {testing::Trainable(Numbers(shape, 1))}));
    const absl::Status status = server->Resume();
    return status.ok() ? server->SaveCheckpoint() : status;
  };
  EXPECT_THAT(resume(false),
              testing::FailsWith(absl::StatusCode::kFailedPrecondition,
                                 "\"head.weight\": it was made with other settings"));
  recipe.optimizer.moment_bits = 16;
  ASSERT_OK(resume(true));
  const TensorMap after = SavedState(folder);
  EXPECT_EQ(after.count("head.weight/velocity"), 0);
  EXPECT_TRUE(after.at("head.weight/ema").equal(before.at("head.weight/ema")));
  EXPECT_EQ(after.at("body.0.bias/mean").scalar_type(), at::kBFloat16);
  EXPECT_TRUE(
      after.at("body.0.bias/mean").to(at::kFloat).allclose(before.at("body.0.bias/mean"), 0.01));
}

TEST(RecipesAcrossTest, AGroupOfTensorsHasItsOwnCodec) {
  const at::Tensor large = testing::Trainable(Numbers({10000}, 1), Numbers({10000}, 2));
  const at::Tensor exact = testing::Trainable(Numbers({100}, 3), Numbers({100}, 4));
  Recipe recipe({Sgd{}});
  recipe.AddTensors({large}).codec = "topk:0.01";
  const auto server =
      ParameterServer::Create(recipe, testing::Compressing("send=gradient")).value();
  ASSERT_OK(server->Register("large", {large}));
  ASSERT_OK(server->Register("exact", {exact}));
  ASSERT_OK(server->Step(1));
  EXPECT_EQ(large.detach().ne(Numbers({10000}, 1)).sum().item<int>(), 100);
  EXPECT_TRUE(testing::Equal(exact, Numbers({100}, 3) - Numbers({100}, 4)));
  EXPECT_LT(server->progress().bytes_up, 1500);
}

TEST(RecipesAcrossTest, ADeviceThatSkipsAStepLeavesWeightsStateAndAverages) {
  for (const Method& method : Methods()) {
    std::vector<Outcome> outcomes;
    for (const bool is_spoiled : {false, true}) {
      RunOptions options;
      options.skip_non_finite = true;
      const auto server = ParameterServer::Create(method.recipe, options).value();
      std::vector<std::vector<at::Tensor>> model;
      for (const auto& [name, shape] : Shapes()) {
        model.push_back({Numbers(shape, 1).to(testing::Card(0)).requires_grad_()});
        ASSERT_OK(server->Register(name, model.back()));
      }
      for (const double factor : {NAN, 1.0F, NAN, -0.5F}) {
        if (std::isnan(factor) && !is_spoiled) continue;
        for (const auto& each : model)
          each[0].mutable_grad() = (Numbers(each[0].sizes(), 2) * factor).to(each[0].device());
        ASSERT_OK(server->Step(0.01));
      }
      outcomes.push_back({ValuesOf(model)});
      ASSERT_OK(server->WithEma([&] { outcomes.back().averages = ValuesOf(model); }));
    }
    EXPECT_TRUE(AllNear(outcomes[1].weights, outcomes[0].weights)) << method.name;
    EXPECT_TRUE(AllNear(outcomes[1].averages, outcomes[0].averages)) << method.name;
  }
}

}  // namespace
}  // namespace gradwire
