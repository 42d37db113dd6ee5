#include <ATen/core/Tensor.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/federated/federated_client.h"
#include "cc/federated/federated_server.h"
#include "cc/federated/spec_text.h"
#include "cc/federated/sum_groups.h"
#include "cc/testing/federation.h"
#include "cc/testing/manual_env.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using ::testing::ElementsAre;
using testing::Equal;
using testing::FailsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using testing::IsInvalid;
using testing::kVector;
using testing::NewFederation;
using testing::Simulation;
using testing::Values;

using Step = proto::MaskingStep;
using Tap = std::function<absl::StatusOr<proto::ClientReply>(const proto::ClientRequest&)>;

int StageOf(const proto::ClientRequest& request) {
  if (request.has_masking()) return request.masking().stage();
  return request.upload().last() ? Step::INPUT : -1;
}

// Clients that keep their own memories, and whose calls all go through `tap`.
struct Crowd {
  Crowd(int64_t clients, const Tap& tap) {
    for (int64_t id = 0; id < clients; ++id) all.emplace_back(tap, ClientOptions{id});
  }

  // A client whose call fails is dead.
  absl::Status Play(int64_t id, Simulation::Change change) {
    if (dead.count(id) > 0) return absl::OkStatus();
    absl::Status status = all[id].RunOnce([&](ClientTask& task) {
      task.samples = 1;
      change(id, task);
      return absl::OkStatus();
    });
    if (!absl::IsCancelled(status)) return status;
    dead.insert(id);
    return absl::OkStatus();
  }

  std::vector<FederatedClient> all;
  std::set<int64_t> dead;
};

// Client 0 dies before its keys arrive, client 1 before its shares, and so on.
Tap KillingOneAtEachStage(FederatedServer& server) {
  return [&](const proto::ClientRequest& request) -> absl::StatusOr<proto::ClientReply> {
    if (StageOf(request) == request.client()) return absl::CancelledError("");
    return server.Handle(request);
  };
}

TEST(SecureRoundTest, GivesExactlyThePlainSumOfTheQuantizedChangesWithAClientKilledAtEachStage) {
  // 16 are summed, of which 8 have each sub-model. So no division rounds, and doubles lose nothing.
  const std::string spec = "group K 300 scaled\nparameter w [K, 500]";
  const TensorMap zeros = {{"w", at::zeros({300, 500}, at::kDouble)}};
  const std::shared_ptr<FederatedServer> server =
      FederatedServer::Create(
          ParseModelSpec(spec).value(), zeros,
          testing::Settings("clients: 19 scheme: STATIC rates {rate: 1 share: 11} rates {rate: 0.5 "
                            "share: 8} secure_aggregation {max_change: 100}"))
          .value();
  Crowd crowd(19, KillingOneAtEachStage(*server));
  const at::Tensor expected = zeros.at("w").clone();
  const auto train = [&](int64_t id, ClientTask& task) {
    const at::Tensor& change =
        task.weights["w"].copy_(testing::Random(task.weights["w"].sizes(), id));
    const double step = task.assignment.quantization().step();
    EXPECT_LE(step, 0x1p-20);
    if (id > Step::INPUT)
      expected.narrow(0, 0, change.size(0))
          .add_(change.div(step).abs().add(0.5).floor().copysign(change), step);
  };
  const proto::RoundReport report =
      server->SimulateRound([&](int64_t id) { return crowd.Play(id, train); }).value();
  EXPECT_EQ(crowd.dead, (std::set<int64_t>{0, 1, 2, 3, 4}));
  EXPECT_THAT(report.sums(), ElementsAre(8, 8));
  EXPECT_THAT(DescribeRound(report), HasSubstr("16 of 19 clients"));
  expected.narrow(0, 0, 150).div_(2);
  EXPECT_TRUE(Equal(server->Weights()->at("w"), expected.div(8)));
}

TEST(SecureRoundTest, ARealRoundOutlastsTheSameDeathsAndWithSpareClientsNeedsNoDeadline) {
  for (const bool has_spares : {false, true}) {
    testing::ManualEnv env;
    const Simulation simulation(
        kVector,
        absl::StrCat("clients: 12 deadline_millis: 30000 stall_millis: 1000 secure_aggregation {} ",
                     has_spares ? "per_round: 9 over_selection: 1.3" : ""),
        FileSystem::Posix(), &env);
    Crowd crowd(12, KillingOneAtEachStage(*simulation.server));
    const absl::Time start = env.Now();
    const auto play = [&] {
      absl::Status status;
      for (int64_t id = 0; id < 12; ++id)
        status.Update(
            crowd.Play(id, [](int64_t own, ClientTask& task) { task.weights["w"].add_(own - 5); }));
      return status;
    };
    EXPECT_THAT(simulation.server->RunRound(play)->sums(), ElementsAre(9));
    EXPECT_TRUE(Equal(simulation.Moved("w"), at::full({8}, 2)));
    EXPECT_EQ(env.Now() - start < absl::Seconds(5), has_spares);
  }
}

TEST(SecureRoundTest, NoChangeCountOrLabelTravelsInTheClear) {
  const Simulation simulation("group V 3 labels\nparameter w [V, 100]",
                              "clients: 3 weight_by_samples: true secure_aggregation {}");
  std::set<std::string> words;
  Crowd crowd(3, [&](const proto::ClientRequest& request) {
    EXPECT_EQ(request.upload().samples(), 0);
    EXPECT_THAT(request.upload().labels(), IsEmpty());
    for (const proto::Segment& each : request.upload().segments()) {
      for (size_t i = 0; i < each.values().size(); i += 4)
        words.emplace(each.values().Subcord(i, 4));
    }
    return simulation.server->Handle(request);
  });
  const auto train = [](int64_t id, ClientTask& task) {
    task.weights["w"].add_(id == 0 ? 5 : 1);
    task.samples = id == 0 ? 1 : 3;
    task.labels = {0, id == 2 ? 0 : 1};
  };
  const proto::RoundReport report =
      simulation.server->SimulateRound([&](int64_t id) { return crowd.Play(id, train); }).value();
  // They are random, so two may be the same.
  EXPECT_GE(words.size(), 3 * 307 - 2);
  EXPECT_EQ(report.clients(1).samples(), 0);
  EXPECT_TRUE(
      testing::Near(simulation.Moved("w").select(1, 0), testing::Floats({11.0F / 7, 2, 0}), 1e-6));
}

TEST(SecureRoundTest, RatesAreLoweredUntilNoWeightHasFewHolders) {
  EXPECT_THAT(GroupEnds({1, 1, 1, 0.5, 0.5, 0.5}, 3), ElementsAre(3, 6));
  EXPECT_THAT(GroupEnds({1, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5}, 3), ElementsAre(7));
  EXPECT_THAT(GroupEnds({1, 1, 1, 1, 1, 1, 0.1}, 3), ElementsAre(4, 7));
  EXPECT_THAT(GroupEnds({1, 0.5}, 3), ElementsAre(2));
  const Simulation simulation(kVector,
                              "clients: 9 scheme: STATIC rates {rate: 1} rates {rate: 0.5 share: "
                              "4} rates {rate: 0.25 share: 4} secure_aggregation {}");
  const proto::RoundReport report =
      simulation.Round([](int64_t /*id*/, ClientTask& task) { task.weights["w"].add_(1); });
  EXPECT_THAT(report.sums(), ElementsAre(5, 4));
  EXPECT_EQ(report.clients(0).rate(), 0.5);
  EXPECT_THAT(Values(simulation.Moved("w")), ElementsAre(1, 1, 1, 1, 0, 0, 0, 0));
}

TEST(SecureRoundTest, ASumWithTooFewIsLostAloneAndOneWithNoQuorumIsNeverUncovered) {
  for (const int quorum : {1, 5}) {
    const Simulation simulation(kVector,
                                absl::StrCat("clients: 8 scheme: STATIC rates {rate: 1} rates "
                                             "{rate: 0.5} secure_aggregation {} quorum: ",
                                             quorum));
    std::set<int64_t> unmasking;
    Crowd crowd(8, [&](const proto::ClientRequest& request) {
      if (StageOf(request) == Step::UNMASK) unmasking.insert(request.client());
      return simulation.server->Handle(request);
    });
    const auto train = [](int64_t id, ClientTask& task) {
      task.weights["w"].add_(id < 2 ? NAN : 1);
    };
    const proto::RoundReport report =
        simulation.server->SimulateRound([&](int64_t id) { return crowd.Play(id, train); }).value();
    EXPECT_EQ(report.clients(0).outcome(), "declined");
    EXPECT_EQ(report.clients(2).outcome(), "its secure sum was not uncovered");
    EXPECT_EQ(report.applied(), quorum == 1);
    EXPECT_EQ(unmasking.size(), quorum == 1 ? 4 : 0);
    EXPECT_EQ(simulation.Moved("w").sum().item<float>(), quorum == 1 ? 4 : 0);
  }
}

TEST(SecureRoundTest, ARoundThatHasUncoveredASumIsNeverTriedAgain) {
  const Simulation simulation(
      kVector, "clients: 8 quorum: 8 rates {rate: 1} rates {rate: 0.5} secure_aggregation {}");
  Crowd crowd(8, [&](const proto::ClientRequest& request) -> absl::StatusOr<proto::ClientReply> {
    if (StageOf(request) == Step::UNMASK && request.client() < 2) return absl::CancelledError("");
    return simulation.server->Handle(request);
  });
  const auto play = [&](int64_t id) {
    return crowd.Play(id, [](int64_t /*id*/, ClientTask& /*task*/) {});
  };
  const proto::RoundReport report = simulation.server->SimulateRound(play).value();
  EXPECT_THAT(report.warnings(),
              ElementsAre(HasSubstr("sum of the rate 1: too many have dropped")));
  EXPECT_TRUE(report.applied());
}

TEST(SecureRoundTest, TooFewClientsGetAWarningAndNobodyLearnsWhoElseCame) {
  testing::ManualEnv env;
  const Simulation simulation(kVector, "clients: 4 deadline_millis: 900 secure_aggregation {}",
                              FileSystem::Posix(), &env);
  std::set<int64_t> names;
  Crowd crowd(4, [&](const proto::ClientRequest& request) {
    absl::StatusOr<proto::ClientReply> reply = simulation.server->Handle(request);
    for (const auto& [name, keys] : reply->masking().keys()) names.insert(name);
    return reply;
  });
  const auto play = [&](int64_t id) {
    return crowd.Play(id, [](int64_t /*id*/, ClientTask& /*task*/) {});
  };
  EXPECT_THAT(simulation.server->RunRound([&] { return play(0); })->warnings(),
              ElementsAre(HasSubstr("only 1 clients came, and it needs 3")));
  for (int round = 0; round < 2; ++round)
    EXPECT_TRUE(simulation.server->SimulateRound(play)->applied());
  EXPECT_EQ(names.size(), 8);
}

TEST(SecureRoundTest, ALargeChangeIsCutWithAWarningAndNeverWrapsAround) {
  const Simulation simulation(kVector, "clients: 4 secure_aggregation {}");
  const proto::RoundReport report =
      simulation.Round([](int64_t /*id*/, ClientTask& task) { task.weights["w"].add_(1e30); });
  EXPECT_THAT(report.warnings(),
              ElementsAre(HasSubstr("4 of the clients changed a value by more than 8")));
  EXPECT_TRUE(Equal(simulation.Moved("w"), at::full({8}, 8)));
}

TEST(SecureRoundTest, AClientWithTooManySamplesCountsForTheMostWithAWarning) {
  const Simulation simulation(
      kVector, "clients: 3 weight_by_samples: true secure_aggregation {max_samples: 6}");
  const proto::RoundReport report = simulation.Round([](int64_t id, ClientTask& task) {
    task.weights["w"].add_(id == 0 ? 4 : 0);
    task.samples = id == 0 ? 100 : 1;
  });
  EXPECT_THAT(report.warnings(),
              ElementsAre(HasSubstr("1 of the clients had more than 6 samples")));
  EXPECT_TRUE(Equal(simulation.Moved("w"), at::full({8}, 3)));
}

TEST(SecureRoundTest, RepeatedRequestsAndARestartedClientChangeNothing) {
  const Simulation simulation(kVector, "clients: 5 secure_aggregation {}");
  const Tap twice = [&](const proto::ClientRequest& request) {
    simulation.server->Handle(request).IgnoreError();
    return simulation.server->Handle(request);
  };
  Crowd crowd(5, twice);
  const proto::RoundReport report = simulation.server
                                        ->SimulateRound([&](int64_t id) {
                                          if (id == 0) crowd.all[0] = FederatedClient(twice, {0});
                                          return crowd.Play(id, [](int64_t own, ClientTask& task) {
                                            task.weights["w"].add_(own);
                                          });
                                        })
                                        .value();
  EXPECT_EQ(report.clients(0).outcome(), "declined");
  EXPECT_TRUE(Equal(simulation.Moved("w"), at::full({8}, 2.5)));
}

TEST(SecureRoundTest, ClientsUnmaskNothingIfTheyWereGivenDifferentModels) {
  const Simulation simulation(kVector, "clients: 4 secure_aggregation {}");
  Crowd crowd(4, [&](const proto::ClientRequest& request) {
    EXPECT_NE(StageOf(request), Step::UNMASK);
    absl::StatusOr<proto::ClientReply> reply = simulation.server->Handle(request);
    if (request.has_download() && request.client() > 0)
      reply->mutable_segments(0)->set_values(std::string(32, '\0'));
    return reply;
  });
  const auto play = [&](int64_t id) {
    return crowd.Play(id, [](int64_t /*id*/, ClientTask& /*task*/) {});
  };
  EXPECT_THAT(simulation.server->SimulateRound(play)->sums(), IsEmpty());
}

TEST(SecureRoundTest, AClientThatRequiresItRefusesAnythingLess) {
  const auto run = [](const std::string& settings, bool evaluates = false) {
    const Simulation simulation(kVector, "clients: 5 " + settings);
    const auto play = [&](int64_t id) {
      ClientOptions options{id};
      options.fewest_in_sum = 4;
      return FederatedClient(SimulatedLink(simulation.server), options)
          .RunOnce([](ClientTask& task) {
            task.samples = 1;
            return absl::OkStatus();
          });
    };
    return evaluates ? simulation.server->SimulateEvaluation(1, play).status()
                     : simulation.server->SimulateRound(play).status();
  };
  constexpr auto kDenied = absl::StatusCode::kPermissionDenied;
  EXPECT_THAT(run(""), FailsWith(kDenied, "in the clear"));
  EXPECT_THAT(run("", /*evaluates=*/true), FailsWith(kDenied, "in the clear"));
  EXPECT_THAT(run("secure_aggregation {}"), FailsWith(kDenied, "allows sums of 3"));
  EXPECT_OK(run("secure_aggregation {fewest_clients: 4}"));
}

TEST(SecureRoundTest, RefusesSettingsThatWouldVoidIt) {
  for (const auto& [settings, words] : std::map<std::string, std::string>{
           {"secure_aggregation {fewest_clients: 1}", "at least 2"},
           {"secure_aggregation {fewest_clients: 9}", "at most a round's 8"},
           {"secure_aggregation {neighbours: 5}", "even"},
           {"secure_aggregation {neighbours: 2}", "from 3"},
           {"secure_aggregation {max_change: 0}", "largest change"},
           {"secure_aggregation {max_samples: 1000000000} weight_by_samples: true", "most samples"},
           {"secure_aggregation {} scheme: RANDOM", "random scheme"},
           {"secure_aggregation {} concurrency: 8", "keep in step"},
           {"secure_aggregation {} compression: 'topk:0.1'", "down=CODEC"}}) {
    EXPECT_THAT(NewFederation(kVector, "clients: 8 " + settings), IsInvalid(words)) << settings;
  }
  EXPECT_THAT(NewFederation(kVector, "clients: 8 secure_aggregation {} compression: 'down=bf16'")
                  .value()
                  ->RunEvaluation(1),
              IsInvalid("each client's figures"));
}

}  // namespace
}  // namespace gradwire
