#include <ATen/core/Tensor.h>
#include <ATen/ops/full.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/federated/federated_client.h"
#include "cc/federated/federated_server.h"
#include "cc/testing/federation.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using ::testing::ElementsAre;
using testing::Equal;
using testing::Floats;
using ::testing::HasSubstr;
using testing::IsInvalid;
using testing::kVector;
using testing::Simulation;
using testing::Values;

constexpr const char* kPersonal = "group K 4 scaled\nparameter w [K]\nlocal own [K]";

// Returns what the client's local tensor holds, where a new one has -1, and then adds `change`.
std::vector<float> TrainOwn(ClientTask& task, float change) {
  const at::Tensor own = task.weights["own"] = at::full(task.weights["w"].sizes(), -1.0F);
  EXPECT_OK(task.RestoreLocal(task.weights));
  std::vector<float> before = Values(own);
  own.add_(change);
  task.samples = 1;
  return before;
}

TEST(ClientsTest, EachKeepsItsLocalTensorsByPositionAsItsWindowMoves) {
  const Simulation simulation(kPersonal, "clients: 2 rates {rate: 0.5}");
  std::map<int64_t, std::vector<float>> seen;
  const auto round = [&] {
    simulation.Round(
        [&](int64_t id, ClientTask& task) { seen[id] = TrainOwn(task, id == 0 ? 10 : 100); });
    return seen[0];
  };
  // It has the positions 0 and 1, then 3 and 0, 2 and 3, and 1 and 2.
  EXPECT_THAT(round(), ElementsAre(-1, -1));
  EXPECT_THAT(round(), ElementsAre(-1, 9));
  EXPECT_THAT(round(), ElementsAre(-1, 9));
  EXPECT_THAT(round(), ElementsAre(9, 9));
  EXPECT_THAT(round(), ElementsAre(19, 19));
  EXPECT_THAT(seen[1], ElementsAre(199, 199));
}

TEST(ClientsTest, AMemoryFileOutlastsARestartAndARefusedReplyLeavesItAlone) {
  const Simulation simulation(kPersonal, "clients: 1");
  ClientOptions options;
  options.memory_file = testing::NewFolder() + "/memory";
  const FederatedLink link = SimulatedLink(simulation.server);
  const auto round = [&](float change) {
    float seen = 0;
    simulation.Play([&] {
      EXPECT_OK(FederatedClient(link, options).RunOnce([&](ClientTask& task) {
        seen = TrainOwn(task, 3)[0];
        task.weights["w"].add_(change);
        return absl::OkStatus();
      }));
    });
    return seen;
  };
  EXPECT_EQ(round(1), -1);
  EXPECT_EQ(round(NAN), 2);
  EXPECT_EQ(round(1), 2);
  EXPECT_EQ(round(1), 5);
  options.memory_file = "/";
  EXPECT_FALSE(FederatedClient(link, options).Next(/*wait=*/false).ok());
}

TEST(ClientsTest, WhatACodecLeavesOutIsSentInLaterRoundsEvenAfterAResume) {
  const auto moved = [](const std::string& settings) {
    const std::string folder = testing::NewFolder();
    at::Tensor result;
    for (int round = 0; round < 8; ++round) {
      const Simulation simulation(
          "group K 4 scaled\nparameter w [K, 100]",
          absl::StrCat("clients: 1 checkpoint_folder: '", folder, "' ", settings));
      simulation.Round([&](int64_t /*id*/, ClientTask& task) {
        if (round == 0) task.weights["w"].add_(task.weights["w"].remainder(100).add(1).div(128));
      });
      result = simulation.Moved("w");
    }
    return result;
  };
  const at::Tensor whole =
      testing::Indices("parameter w [4, 100]")["w"].remainder(100).add(1).div(128);
  EXPECT_TRUE(Equal(moved("compression: 'topk:0.25'"), whole));
  EXPECT_EQ(moved("compression: 'topk:0.25; feedback=off'").count_nonzero().item<int>(), 100);
  // The window comes back to the first two rows.
  whole.slice(0, 2).zero_();
  EXPECT_TRUE(Equal(moved("compression: 'topk:0.5' rates {rate: 0.5}"), whole));
}

TEST(ClientsTest, TheProximalTermPullsParametersBackWhileItLives) {
  const Simulation simulation("parameter w [2]\nlocal own [2]", "clients: 1 proximal: 0.5");
  simulation.Round([](int64_t /*id*/, ClientTask& task) {
    const TensorMap own = {{"w", testing::Trainable(task.weights["w"])},
                           {"own", testing::Trainable(Floats({0, 0}))}};
    const auto gradient = [&](const char* name) {
      const at::Tensor& weight = own.at(name);
      weight.mutable_grad().reset();
      weight.mul(3).sum().backward();
      return Values(weight.grad().contiguous());
    };
    {
      const ProximalTerm term(task.assignment, own);
      for (const auto& [name, each] : own) each.detach().add_(Floats({2, -4}));
      EXPECT_THAT(gradient("w"), ElementsAre(4, 1));
      EXPECT_THAT(gradient("own"), ElementsAre(3, 3));
    }
    EXPECT_THAT(gradient("w"), ElementsAre(3, 3));
  });
  EXPECT_THAT(testing::NewFederation(kVector, "clients: 1 proximal: -1"), IsInvalid("mu"));
}

TEST(ClientsTest, AnEvaluationGivesMeansOverSamplesAndChangesNothing) {
  const Simulation simulation(
      kVector, "clients: 5 per_round: 1 scheme: STATIC rates {rate: 1} rates {rate: 0.5 share: 4}");
  const auto train = [](ClientTask& /*task*/) { return absl::InternalError("it is not to train"); };
  const proto::EvaluationReport report =
      simulation.server
          ->SimulateEvaluation(
              5,
              [&](int64_t id) {
                if (id == 4) return simulation.Client(id).RunOnce(train);
                return simulation.Client(id).RunOnce(train, [&](ClientTask& task) {
                  task.samples = id + 1;
                  task.metrics["width"] =
                      id == 3 ? NAN : static_cast<double>(task.weights["w"].add_(1).numel());
                  if (id == 1) task.metrics["a\nb"] = 0.25;
                  return absl::OkStatus();
                });
              })
          .value();
  EXPECT_THAT(report.clients(3).outcome(), HasSubstr("\"width\" is a NaN"));
  EXPECT_EQ(report.clients(4).outcome(), "declined");
  EXPECT_EQ(
      DescribeEvaluation(report),
      "After 0 rounds, 3 of 5 clients measured on 6 samples: \"a\\nb\" 0.25, \"width\" 4.66667.");
  EXPECT_EQ(simulation.server->round(), 0);
  EXPECT_TRUE(testing::AllZero(simulation.Moved("w")));
  EXPECT_THAT(simulation.server->RunEvaluation(6), IsInvalid("from 1 to 5"));
}

}  // namespace
}  // namespace gradwire
