// Several optimizers in one run, and the scaling of the loss.

#include <ATen/TensorOperators.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <gtest/gtest.h>

#include <cmath>

#include "cc/checkpoint/serving.h"
#include "cc/client/in_process.h"
#include "cc/testing/card.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "cc/worker/parameter_server.h"

namespace gradwire {
namespace {

using testing::AllNear;
using testing::FailsWith;
using testing::IsInvalid;
using testing::Random;
using testing::Trainable;

std::vector<Recipe> Gan() {
  return {Recipe({Adam{0.5}}, "critic"), Recipe({TorchAdamW{}, 0.1}, "artist")};
}

struct Players {
  // Each backward pass leaves gradients in both.
  void Backward(int turn) const { (critic * artist * Random({6}, turn)).tanh().sum().backward(); }
  TensorMap Values() const {
    return {{"critic.w", critic.detach().clone()}, {"artist.w", artist.detach().clone()}};
  }

  at::Tensor critic = Trainable(Random({6}, 100));
  at::Tensor artist = Trainable(Random({6}, 101));
};

// The critic has two turns for each of the artist's.
const char* WhoseTurn(int64_t turn) { return turn % 3 == 2 ? "artist" : "critic"; }

TensorMap Play(const RunOptions& options, int turns) {
  const Players players;
  const auto server = ParameterServer::CreateSeveral(Gan(), options).value();
  EXPECT_OK(server->Register("critic.w", {players.critic}));
  EXPECT_OK(server->Register("artist.w", {players.artist}));
  EXPECT_OK(server->Resume());
  for (auto turn = static_cast<int>(server->progress().steps); turn < turns; ++turn) {
    EXPECT_OK(server->ZeroGradients(WhoseTurn(turn)));
    players.Backward(turn);
    EXPECT_OK(server->Step(WhoseTurn(turn), 0.05));
  }
  for (const char* name : {"critic", "artist"}) EXPECT_OK(server->ZeroGradients(name));
  EXPECT_OK(server->Finish());
  return players.Values();
}

TensorMap PlayInJob(RunOptions options, int workers, int turns) {
  if (workers == 1) return Play(options, turns);
  const std::vector<Cluster> clusters = InProcessCluster(workers);
  std::vector<TensorMap> values(workers);
  testing::InThreads(workers, [&](int rank) {
    RunOptions own = options;
    own.cluster = clusters[rank];
    values[rank] = Play(own, turns);
  });
  EXPECT_TRUE(AllNear(values[1], values[0]));
  return values[0];
}

TEST(TurnsTest, GiveWhatSeparateOptimizersWouldAndResumeToTheBit) {
  // Autograd counts the devices at its first backward pass.
  testing::Card(0);
  const Players apart;
  const auto critic = ParameterServer::Create(Gan()[0].optimizer).value();
  const auto artist = ParameterServer::Create(Gan()[1].optimizer).value();
  ASSERT_OK(critic->Register("w", {apart.critic}));
  ASSERT_OK(artist->Register("w", {apart.artist}));
  for (int turn = 0; turn < 12; ++turn) {
    (turn % 3 == 2 ? apart.artist : apart.critic).mutable_grad().reset();
    apart.Backward(turn);
    ASSERT_OK((turn % 3 == 2 ? artist : critic)->Step(0.05));
  }
  for (const int workers : {1, 2}) {
    for (const std::string spec : {"", "send=change", "preset=dore; randomk:1", "topk:0.5"}) {
      SCOPED_TRACE(::testing::Message() << workers << " workers with " << spec);
      const TensorMap whole = PlayInJob(testing::Compressing(spec), workers, 12);
      if (spec != "topk:0.5") {
        EXPECT_TRUE(AllNear(whole, apart.Values(), spec.empty() ? 0 : 1e-5));
      }
      const RunOptions saving = testing::Saving(testing::Compressing(spec), testing::NewFolder());
      PlayInJob(saving, workers, 7);
      EXPECT_TRUE(AllNear(PlayInJob(saving, workers, 12), whole));
    }
  }
}

TEST(TurnsTest, ACheckpointWaitsForTheLastOptimizer) {
  const std::string folder = testing::NewFolder();
  Play(testing::Saving({}, folder, 4), 10);
  EXPECT_EQ(CheckpointSteps(folder).value(), (std::vector<int64_t>{10, 9, 6}));
}

TEST(TurnsTest, RefuseByNameWhatTheyCannotDo) {
  const auto first_step = [](std::vector<Recipe> recipes, const RunOptions& options, auto... name) {
    const Players players;
    const auto server = ParameterServer::CreateSeveral(std::move(recipes), options).value();
    EXPECT_OK(server->Register("critic.w", {players.critic}));
    EXPECT_OK(server->Register("artist.w", {players.artist}));
    return server->Step(name..., 0.1);
  };
  EXPECT_THAT(first_step(Gan(), {}), IsInvalid("must name its optimizer. This run has \"critic\""));
  EXPECT_THAT(first_step(Gan(), {}, "judge"), IsInvalid("no optimizer is named \"judge\""));
  RunOptions stale;
  stale.cluster = InProcessCluster(1, 1)[0];
  stale.cluster.staleness = 1;
  std::vector<Recipe> averaged = Gan();
  averaged[1].optimizer.ema_decay = 0.9;
  EXPECT_THAT(first_step(averaged, testing::Compressing("topk:0.5"), "critic"),
              IsInvalid("send=gradient"));
  EXPECT_THAT(first_step(Gan(), testing::Compressing("average=0"), "critic"),
              IsInvalid("averaging"));
  const auto server = ParameterServer::CreateSeveral(Gan(), stale).value();
  const Players players;
  ASSERT_OK(server->Register("critic.w", {players.critic}));
  ASSERT_OK(server->Register("artist.w", {players.artist}));
  EXPECT_THAT(server->Resume(), IsInvalid("several optimizers cannot be combined with staleness"));
}

TEST(TurnsTest, RefuseASharedWeightAndATurnWhoseLossWasNotScaled) {
  const Players players;
  RunOptions options;
  options.loss_scaling.emplace();
  const auto server = ParameterServer::CreateSeveral(Gan(), options).value();
  ASSERT_OK(server->Register("critic.w", {players.critic}));
  ASSERT_OK(server->Register("artist.w", {players.artist}));
  server->ScaleLoss(players.critic.sum()).backward();
  ASSERT_OK(server->Step("critic", 0.1));
  players.artist.sum().backward();
  EXPECT_THAT(server->Step("artist", 0.1),
              FailsWith(absl::StatusCode::kFailedPrecondition, "not scaled"));
  ASSERT_OK(server->Register("artist.trunk", {players.critic}));
  EXPECT_THAT(server->Step("artist", 0.1), IsInvalid("cannot share a weight"));
}

// A gradient of 1e-8 is zero in float16, and one of 1 overflows at the first scale.
struct HalfModel {
  HalfModel(RunOptions options, at::Device device)
      : weight(at::ones({40}, at::kHalf).to(device).requires_grad_()) {
    options.loss_scaling = {65536, /*growth_interval=*/3};
    server = ParameterServer::Create({Sgd{}}, options).value();
    EXPECT_OK(server->Register("w", {weight}));
    EXPECT_OK(server->Resume());
  }

  absl::Status Step(double gradient, double rate) const {
    server->ScaleLoss(weight.cpu().to(at::kFloat).sum() * gradient).backward();
    return server->Step(rate);
  }

  at::Tensor weight;
  std::unique_ptr<ParameterServer> server;
};

TEST(LossScalingTest, SavesSmallGradientsAndSkipsAndShrinksOnOverflow) {
  for (const at::Device device : {testing::Card(0), at::Device(at::kCPU)}) {
    for (const char* spec : {"", "exact", "send=change"}) {
      SCOPED_TRACE(::testing::Message() << device << " with " << spec);
      const RunOptions options =
          testing::Saving(testing::Compressing(spec), testing::NewFolder(), 0);
      {
        const HalfModel model(options, device);
        ASSERT_OK(model.Step(1e-8, 2.5e7));
        EXPECT_TRUE(testing::Near(model.weight, at::full({40}, 0.75), 1e-3));
        EXPECT_NEAR(model.server->progress().gradient_norm.value_or(0), 1e-8 * std::sqrt(40),
                    1e-10);
        ASSERT_OK(model.Step(1, 0.25));
        EXPECT_EQ(model.server->progress().skipped_steps, 1);
        EXPECT_EQ(model.server->progress().loss_scale, 32768);
        ASSERT_OK(model.Step(1, 0.25));
        ASSERT_OK(model.Step(1, 0.25));
      }
      const HalfModel model(options, device);
      EXPECT_EQ(model.server->progress().loss_scale, 32768);
      ASSERT_OK(model.Step(1, 0.25));
      EXPECT_EQ(model.server->progress().loss_scale, 65536);
      EXPECT_TRUE(testing::Near(model.weight, at::full({40}, 0), 1e-3));
    }
  }
}

TEST(LossScalingTest, RefusesALossThatWasNotScaledAndOneThatNoScaleMends) {
  const HalfModel model({}, at::kCPU);
  ASSERT_OK(model.Step(0.5, 0));
  model.weight.sum().backward();
  EXPECT_THAT(model.server->Step(1),
              FailsWith(absl::StatusCode::kFailedPrecondition, "not scaled"));
  for (int halving = 0; halving < 16; ++halving) ASSERT_OK(model.Step(NAN, 1));
  EXPECT_THAT(model.Step(NAN, 1), IsInvalid("\"w\": its gradient holds a NaN"));
  EXPECT_TRUE(testing::Equal(model.weight, at::ones({40})));
  RunOptions options;
  options.loss_scaling = {0.5};
  EXPECT_THAT(ParameterServer::Create({Sgd{}}, options).status(), IsInvalid("from 1 to 2^24"));
}

}  // namespace
}  // namespace gradwire
