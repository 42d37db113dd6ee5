#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "cc/federated/federated_client.h"
#include "cc/federated/federated_server.h"
#include "cc/federated/model_layout.h"
#include "cc/federated/schedule.h"
#include "cc/federated/spec_text.h"
#include "cc/federated/transfer.h"
#include "cc/table/anchor.h"
#include "cc/tensor/tensor_map.h"
#include "cc/testing/federation.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "proto/federated.pb.h"
#include "proto/rounds.pb.h"

namespace gradwire {
namespace {

using testing::AllNear;
using ::testing::ElementsAre;
using testing::Equal;
using testing::FailsWith;
using testing::Fetch;
using testing::Floats;
using ::testing::HasSubstr;
using testing::Indices;
using testing::IsInvalid;
using testing::kVector;
using testing::Near;
using testing::Settings;
using testing::Simulation;
using testing::Values;

constexpr std::array kSchemes = {"ROLLING", "STATIC", "RANDOM", "COVERING", "REFERENCE"};
constexpr const char* kAwkward =
    "group A 7 scaled\ngroup B 10 scaled\ngroup H 2 fixed\ngroup V 4 labels\ngroup L 300 scaled\n"
    "parameter w [A, B]\nparameter conv [B, A, 2, 2]\nparameter fused [H*A + 3 + H*B, "
    "B*5]\nparameter out [V, A]\nparameter token [3, V*B]\nparameter big [L, L, 3]\nstatistic s "
    "[A]";

TEST(SchemeTest, EachGivesItsPositions) {
  const auto in_round_two = [](const std::string& spec, const std::string& settings) {
    const Simulation simulation(spec, "clients: 1 " + settings);
    simulation.Round();
    simulation.Round();
    return simulation.Seen("w");
  };
  EXPECT_THAT(in_round_two(kVector, "rates {rate: 0.375}"), ElementsAre(6, 7, 0));
  EXPECT_THAT(in_round_two(kVector, "rates {rate: 0.375} stride: 3"), ElementsAre(2, 3, 4));
  EXPECT_THAT(in_round_two(kVector, "rates {rate: 0.375} scheme: STATIC"), ElementsAre(0, 1, 2));
  const std::string heads = "group H 2 fixed\ngroup d 4 scaled\nparameter w [H*d]";
  EXPECT_THAT(in_round_two(heads, "rates {rate: 0.75}"), ElementsAre(2, 3, 0, 6, 7, 4));
  EXPECT_THAT(in_round_two(heads, ""), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_THAT(in_round_two(heads, "rates {rate: 0.75} scheme: REFERENCE"),
              ElementsAre(6, 7, 0, 2, 3, 4));
  EXPECT_THAT(in_round_two(heads, "scheme: REFERENCE"), ElementsAre(6, 7, 0, 1, 2, 3, 4, 5));
}

TEST(SchemeTest, RandomPositionsAreFreshForEachClientAndRoundButOneListAGroup) {
  const Simulation simulation("group K 64 scaled\nparameter q [K]\nparameter k [K]",
                              "clients: 3 scheme: RANDOM rates {rate: 0.25}");
  std::set<std::vector<float>> lists;
  for (int round = 0; round < 3; ++round) {
    simulation.Round([&](int64_t /*client*/, ClientTask& task) {
      const std::vector<float> list = Values(task.weights["q"]);
      EXPECT_EQ(list, Values(task.weights["k"]));
      EXPECT_EQ(std::set(list.begin(), list.end()).size(), 16);
      lists.insert(list);
    });
  }
  EXPECT_EQ(lists.size(), 9);
}

TEST(SchemeTest, CoverageShowsTheBandThatRollingLeavesAndWhatAStrideGains) {
  const auto coverage = [](const std::string& tensor, const std::string& settings, int rounds) {
    const Simulation simulation("group A 128 scaled\ngroup B 128 scaled\nparameter w " + tensor,
                                "clients: 1 rates {rate: 0.25} " + settings);
    while (--rounds > 0) simulation.Round();
    return simulation.Round().coverage();
  };
  EXPECT_EQ(coverage("[A, B]", "", 200), 63.0 / 128);
  EXPECT_EQ(coverage("[A, B]", "scheme: STATIC", 5), 1.0 / 16);
  EXPECT_GT(coverage("[A, B]", "scheme: COVERING", 130), 0.99);
  EXPECT_LE(coverage("[A, A]", "scheme: COVERING", 130), 63.0 / 128);
  EXPECT_EQ(coverage("[A]", "", 4), 35.0 / 128);
  EXPECT_EQ(coverage("[A]", "stride: 32", 4), 1);
}

TEST(ScheduleTest, DrawsDistinctClientsEvenlyByCountOrFraction) {
  EXPECT_EQ(Schedule::Of(Settings("clients: 100 fraction: 0.07"))->Draw(0, 0).size(), 7);
  EXPECT_EQ(Schedule::Of(Settings("clients: 1000000000000 per_round: 10 over_selection: 1.1"))
                ->Draw(0, 0)
                .size(),
            11);
  const Schedule schedule = Schedule::Of(Settings("clients: 10 per_round: 4")).value();
  std::vector<int> times(10);
  for (int round = 0; round < 5000; ++round) {
    const std::vector<int64_t> drawn = schedule.Draw(round, 0);
    ASSERT_EQ(std::set(drawn.begin(), drawn.end()).size(), 4);
    for (const int64_t each : drawn) ++times.at(each);
  }
  for (const int each : times) EXPECT_NEAR(each, 2000, 160);
  EXPECT_NE(schedule.Draw(3, 0), schedule.Draw(3, 1));
}

TEST(ScheduleTest, RatesAreFixedOrDrawnAndTheLearningRateFalls) {
  const std::string common =
      "clients: 8 rates {rate: 1} rates {rate: 0.5 share: 3} learning_rate: 2 "
      "learning_rate_milestones: [5, 9] ";
  const Schedule fixed = Schedule::Of(Settings(common)).value();
  for (int64_t client = 0; client < 8; ++client)
    EXPECT_EQ(fixed.RateOf(client * 7, client), client < 2 ? 1 : 0.5);
  const Schedule dynamic = Schedule::Of(Settings(common + "dynamic: true")).value();
  int full = 0;
  for (int round = 0; round < 4000; ++round) full += dynamic.RateOf(round, 3) == 1 ? 1 : 0;
  EXPECT_NEAR(full, 1000, 120);
  EXPECT_EQ(fixed.LearningRate(4), 2);
  EXPECT_DOUBLE_EQ(fixed.LearningRate(9), 0.02);
}

TEST(RoundsTest, CuttingAndMergingWithNoTrainingChangesNothing) {
  for (const char* scheme : kSchemes) {
    for (const double rate : {1.0, 0.5, 0.3, 1.0 / 16, 0.99}) {
      const Simulation simulation(kAwkward, absl::StrCat("clients: 3 stride: 3 rates {rate: ", rate,
                                                         "} rates {rate: 0.7} scheme: ", scheme));
      for (int round = 0; round < 2; ++round) EXPECT_EQ(simulation.Round().accepted(), 3);
      EXPECT_TRUE(AllNear(simulation.server->Weights().value(), simulation.start))
          << scheme << " at " << rate;
    }
  }
}

// A plain account of one scalar.
struct Scalar {
  void EndRound(const std::string& optimizer, double rate, bool reset) {
    if (reset) m = v = 0;
    if (writers == 0) return;
    const double d = std::exchange(sum, 0) / std::exchange(writers, 0);
    m = 0.9 * m + (optimizer == "FEDAVGM" ? d : 0.1 * d);
    v = optimizer == "FEDADAM" ? 0.99 * v + 0.01 * d * d : v - 0.01 * d * d * (v > d * d ? 1 : -1);
    const std::map<std::string, double> steps = {{"FEDAVG", d}, {"FEDAVGM", m}};
    moved += rate * (steps.count(optimizer) > 0 ? steps.at(optimizer) : m / (std::sqrt(v) + 0.01));
  }

  double sum = 0;
  double writers = 0;
  double m = 0;
  double v = 0;
  double moved = 0;
};

// NOLINTNEXTLINE(readability-function-cognitive-complexity): plain loops are its point.
TEST(RoundsTest, AMergeMatchesAScalarByScalarReference) {
  const std::string spec = absl::StrReplaceAll(kAwkward, {{"parameter big [L, L, 3]\n", ""}});
  const std::array<std::string, 5> optimizers = {"FEDAVG", "FEDAVGM", "FEDADAM", "FEDYOGI",
                                                 "FEDAVG"};
  for (size_t trial = 0; trial < 2 * kSchemes.size(); ++trial) {
    const bool weighted = trial % 2 == 1;
    const std::string& optimizer = optimizers[trial % 5];
    const Simulation simulation(
        spec, absl::StrCat("clients: 6 per_round: 4 rates {rate: 1} rates {rate: 0.3 share: 4} "
                           "server_rate: 0.05 milestones: 2 scheme: ",
                           kSchemes[trial / 2], " optimizer: ", optimizer,
                           " weight_by_samples: ", weighted));
    std::map<std::string, std::map<int64_t, Scalar>> scalars;
    for (int round = 0; round < 4; ++round) {
      simulation.Round([&](int64_t client, ClientTask& task) {
        task.samples = client + 1;
        task.labels = {client % 4, 3, 3};
        for (auto& [name, weight] : task.weights) {
          for (float& each : absl::MakeSpan(weight.mutable_data_ptr<float>(), weight.numel())) {
            // Nothing moves by as much as a half.
            const int64_t index = std::lround(each);
            const float before = std::exchange(
                each, each + static_cast<float>((index + 3 * client + round) % 7 - 2) / 64);
            const int64_t label = name == "out" ? index / 7 : index / 10 % 4;
            if ((name == "out" || name == "token") && label != client % 4 && label != 3) continue;
            const double count = weighted ? static_cast<double>(task.samples) : 1;
            scalars[name][index].sum += count * (each - before);
            scalars[name][index].writers += count;
          }
        }
      });
      for (auto& [name, of_tensor] : scalars) {
        for (auto& [index, each] : of_tensor)
          name == "s" ? each.EndRound("FEDAVG", 1, false)
                      : each.EndRound(optimizer, round < 2 ? 0.05 : 0.025, round == 2);
      }
    }
    for (const auto& [name, start] : simulation.start) {
      std::vector<float> expected(start.numel());
      for (const auto& [index, each] : scalars[name])
        expected.at(index) = static_cast<float>(each.moved);
      EXPECT_TRUE(Near(simulation.Moved(name).view(-1), Floats(expected), 4e-4))
          << name << " in trial " << trial;
    }
  }
}

TEST(RoundsTest, EachRoleIsTreatedAsItSays) {
  const Simulation simulation(
      "group K 4 scaled\nparameter w [K]\ncounter n []\nfrozen f [K]\nlocal l [K]\nalias t "
      "w\nstatistic s [K]",
      "clients: 2 max_change_norm: 2");
  simulation.Round([](int64_t client, ClientTask& task) {
    EXPECT_EQ(task.weights.count("l"), 0);
    task.weights["t"] += client == 0 ? 0.5 : 100;
    for (const char* name : {"n", "f", "s"}) task.weights[name] += 10 * (client + 1);
  });
  EXPECT_THAT(Values(simulation.Moved("w")),
              ::testing::Each(::testing::FloatNear((0.5 + 1) / 2, 1e-6)));
  EXPECT_THAT(Values(simulation.Moved("s")), ::testing::Each(15));
  EXPECT_THAT(Values(simulation.Moved("f")), ::testing::Each(0));
  EXPECT_EQ(simulation.Moved("n").item<int64_t>(), 20);
  EXPECT_TRUE(
      Equal(simulation.server->Weights().value()["t"], simulation.server->Weights().value()["w"]));
}

TEST(RoundsTest, CodecsApplyToTheChangeAndOnlyRoundingOnesToTheWeights) {
  const auto run = [](const std::string& compression, int changed) {
    const Simulation simulation("parameter w [1000]",
                                "clients: 1 compression: '" + compression + "'");
    const proto::RoundReport report = simulation.Round(
        [](int64_t /*client*/, ClientTask& task) { task.weights["w"] += at::arange(1, 1001) / 8; });
    EXPECT_EQ(simulation.Moved("w").count_nonzero().item<int>(), changed);
    EXPECT_EQ(simulation.Moved("w")[999].item<float>(), 125);
    return std::pair(report.bytes_down() / 100, report.bytes_up() / 100);
  };
  EXPECT_THAT(run("exact", 1000), ::testing::Pair(40, 40));
  EXPECT_THAT(run("topk:0.1", 100), ::testing::Pair(40, 4));
  EXPECT_THAT(run("bf16", 1000), ::testing::Pair(20, 20));
  EXPECT_THAT(Codecs::Parse("preset=diana"), IsInvalid("only codecs and rules"));
  EXPECT_THAT(Codecs::Parse("down=sign"), IsInvalid("carries weights"));
}

TEST(RoundsTest, ABadReplyIsRefusedAloneAndCounted) {
  const Simulation simulation("group V 2 labels\nparameter w [V, 200000]", "clients: 8");
  FederatedClient late = simulation.Client(7);
  ClientTask late_task;
  const proto::RoundReport report = simulation.Play([&] {
    late_task = Fetch(late, 50);
    const auto reply = [&](int64_t id, const std::function<void(ClientTask&)>& spoil,
                           const std::function<void(proto::ClientRequest&)>& tamper = nullptr) {
      FederatedClient client(
          [&](proto::ClientRequest request) {
            if (tamper && request.upload().last()) tamper(request);
            return simulation.server->Handle(request);
          },
          {id});
      ClientTask task = Fetch(client, 2);
      if (spoil) spoil(task);
      return client.Reply(task).value();
    };
    EXPECT_THAT(reply(6, [](ClientTask& task) { task.weights["w"][1][199999] = NAN; }),
                HasSubstr("\"w\": it holds a NaN"));
    EXPECT_THAT(reply(5, [](ClientTask& task) { task.weights["w"][0][0] = 3e38; }),
                HasSubstr("above 10^18"));
    EXPECT_THAT(reply(4, [](ClientTask& task) { task.labels = {2}; }), HasSubstr("labels must be"));
    EXPECT_THAT(reply(3, nullptr,
                      [](proto::ClientRequest& request) {
                        request.mutable_upload()->mutable_segments(0)->set_values("1234");
                      }),
                HasSubstr("is refused"));
    EXPECT_THAT(
        reply(2, nullptr,
              [](proto::ClientRequest& request) { request.mutable_upload()->add_segments(); }),
        HasSubstr("larger than its sub-model"));
    EXPECT_THAT(reply(1, nullptr,
                      [&](proto::ClientRequest& request) {
                        EXPECT_OK(simulation.server->Handle(request));
                      }),
                HasSubstr("has had its say in this round: accepted"));
    EXPECT_EQ(reply(0, [](ClientTask& task) { task.weights["w"] += 2; }), "");
  });
  EXPECT_TRUE(simulation.Moved("w").eq(3).all().item<bool>());
  EXPECT_THAT(DescribeRound(report), HasSubstr("2 of 8 clients"));
  EXPECT_THAT(DescribeRound(report), HasSubstr("0 late, 1 repeated, 3 misshapen, 2 not finite"));
  EXPECT_EQ(report.clients(7).outcome(), "absent");

  EXPECT_EQ(simulation
                .Play([&] {
                  FederatedClient restarted = simulation.Client(7);
                  Fetch(restarted, 0);
                  EXPECT_THAT(late.Reply(late_task).value(), HasSubstr("round 0 is over"));
                })
                .late(),
            1);
  EXPECT_TRUE(simulation.Moved("w").eq(3).all().item<bool>());
}

TEST(RoundsTest, OneClientOfTenCannotSpoilTheModel) {
  struct Attack {
    const char* settings;
    const char* tensor;
    float value;
  };
  for (const Attack& attack : {Attack{"", "bias", 1e9},
                               {"", "running_mean", -1e6},
                               {"", "running_var", 1e12},
                               {"", "running_var", -0.5},
                               {"max_change_norm: 1", "running_var", -100}}) {
    SCOPED_TRACE(attack.tensor);
    const Simulation simulation(
        "group K 4 scaled\nparameter bias [K]\nstatistic running_mean [K]\nstatistic running_var "
        "[K]",
        absl::StrCat("clients: 10 ", attack.settings));
    std::string verdict;
    const proto::RoundReport report = simulation.Play([&] {
      for (int64_t id = 0; id < 10; ++id) {
        FederatedClient client = simulation.Client(id);
        ClientTask task = client.Next(/*wait=*/false).value().value_or(ClientTask());
        task.samples = 1;
        for (auto& [name, values] : task.weights) values += 0.25;
        if (id == 4) task.weights[attack.tensor][1] = attack.value;
        verdict += client.Reply(task).value();
      }
    });
    EXPECT_THAT(verdict, HasSubstr(attack.tensor));
    EXPECT_THAT(DescribeRound(report), HasSubstr("is done: 9 of 10 clients"));
    EXPECT_EQ(report.implausible(), 1);
    for (const char* name : {"bias", "running_mean", "running_var"})
      EXPECT_TRUE(Equal(simulation.Moved(name), at::full({4}, 0.25F)));
  }
}

TEST(RoundsTest, OneClientCannotWidenItsOwnBound) {
  const Simulation simulation("group K 2 scaled\nparameter w [K]", "clients: 4");
  for (const float change : {28.0F, 28.0F, 28.0F, 100.0F}) {
    const proto::RoundReport report = simulation.Round(
        [&](int64_t id, ClientTask& task) { task.weights["w"] += id == 0 ? change : 0.25F; });
    EXPECT_EQ(report.accepted(), change < 30 ? 4 : 3);
  }
}

TEST(RoundsTest, ChangesThatAreLargeOnMostClientsAreHonest) {
  const Simulation simulation("group K 2 scaled\nstatistic running_var [K]", "clients: 5");
  const auto change = [](int64_t id, ClientTask& task) {
    task.weights["running_var"] += id == 0 ? 1e17 : 1e6;
  };
  const proto::RoundReport first = simulation.Round(change);
  EXPECT_FALSE(first.applied());
  EXPECT_THAT(first.warnings(), ElementsAre(HasSubstr("so it is run again")));
  const proto::RoundReport again = simulation.Round(change);
  EXPECT_EQ(again.round(), 0);
  EXPECT_EQ(again.accepted(), 4);
  EXPECT_TRUE(Equal(simulation.Moved("running_var"), at::full({2}, 1e6F)));
}

TEST(RoundsTest, ARoundWithNoQuorumByItsDeadlineChangesNothing) {
  const Simulation simulation(
      kVector, "clients: 3 quorum: 2 deadline_millis: 300 optimizer: FEDAVGM rates {rate: 0.5}");
  bool replied = false;
  const proto::RoundReport report = simulation.server
                                        ->RunRound([&] {
                                          if (std::exchange(replied, true)) return absl::OkStatus();
                                          FederatedClient client = simulation.Client(1);
                                          return client.Reply(Fetch(client, 5)).status();
                                        })
                                        .value();
  EXPECT_FALSE(report.applied());
  EXPECT_EQ(report.accepted(), 1);
  EXPECT_EQ(report.coverage(), 0);
  EXPECT_EQ(simulation.Round().round(), 0);
  EXPECT_TRUE(testing::AllZero(simulation.Moved("w")));
}

TEST(RoundsTest, OverSelectionTakesTheFirstRepliesAndAClientMayCapItsRateOrDecline) {
  const Simulation simulation(kVector, "clients: 4 per_round: 2 over_selection: 2 scheme: STATIC");
  const proto::RoundReport report = simulation.Play([&] {
    std::vector<FederatedClient> clients;
    std::vector<ClientTask> tasks;
    tasks.reserve(4);
    for (int id = 0; id < 4; ++id)
      tasks.push_back(Fetch(clients.emplace_back(SimulatedLink(simulation.server),
                                                 ClientOptions{id, id == 3 ? 0.25 : 1}),
                            static_cast<float>(id)));
    tasks[2].samples = 0;
    for (const int id : {3, 2, 1}) EXPECT_EQ(clients[id].Reply(tasks[id]).value(), "");
    EXPECT_THAT(clients[0].Reply(tasks[0]).value(), HasSubstr("is over"));
  });
  EXPECT_THAT(Values(simulation.Moved("w")), ElementsAre(2, 2, 1, 1, 1, 1, 1, 1));
  EXPECT_EQ(report.clients(2).outcome(), "declined");
  EXPECT_EQ(report.clients(3).rate(), 0.25);
}

TEST(RoundsTest, OnlyTwoLargeUploadsGoAtOnceAndOneThatStallsLosesItsTurn) {
  const Simulation simulation("parameter w [2000000]", "clients: 3 stall_millis: 1000");
  const proto::RoundReport report = simulation.Play([&] {
    absl::Notification third_done;
    std::atomic<int> stalled = 0;
    std::atomic<int> waits = 0;
    testing::InThreads(3, [&](int id) {
      FederatedClient client(
          [&](const proto::ClientRequest& request) {
            if (id < 2 && request.upload().first_segment() > 0 && !third_done.HasBeenNotified()) {
              ++stalled;
              third_done.WaitForNotification();
            }
            auto reply = simulation.server->Handle(request);
            if (id == 2 && reply->wait()) ++waits;
            return reply;
          },
          {id});
      const ClientTask task = Fetch(client, static_cast<float>(id));
      while (id == 2 && stalled < 2) absl::SleepFor(absl::Milliseconds(1));
      EXPECT_EQ(client.Reply(task).value(), "");
      if (id == 2) third_done.Notify();
    });
    EXPECT_GT(waits, 0);
  });
  EXPECT_EQ(report.accepted(), 3);
  EXPECT_TRUE(simulation.Moved("w").eq(1).all().item<bool>());
}

TEST(RoundsTest, ClientsThatDieInAllTheDownloadsLeaveTimeForAnother) {
  const Simulation simulation("parameter w [400000]",
                              "clients: 10 per_round: 1 over_selection: 10 deadline_millis: 9000");
  const std::vector<int64_t> drawn =
      Schedule::Of(Settings("clients: 10 per_round: 1 over_selection: 10"))->Draw(0, 0);
  std::future<void> clients;
  const auto play = [&] {
    for (size_t i = 0; i < drawn.size(); ++i) {
      // Eight die in their downloads. The next gets a turn from one of them, and then finishes.
      FederatedClient client(
          [&](const proto::ClientRequest& request) -> absl::StatusOr<proto::ClientReply> {
            if (i < 8 && request.download().first_segment() > 0) return absl::CancelledError("");
            return simulation.server->Handle(request);
          },
          {drawn[i]});
      client
          .RunOnce([](ClientTask& task) {
            task.samples = 1;
            return absl::OkStatus();
          })
          .IgnoreError();
    }
  };
  const auto start = [&] {
    if (!clients.valid()) clients = std::async(std::launch::async, play);
    return absl::OkStatus();
  };
  EXPECT_EQ(simulation.server->RunRound(start).value().accepted(), 1);
}

TEST(RoundsTest, AClientThatHasSleptForAllItsPatienceTriesAgain) {
  const Simulation simulation(kVector, "clients: 1");
  simulation.server->Finish();
  bool slept = false;
  FederatedClient client(
      [&](const proto::ClientRequest& request) -> absl::StatusOr<proto::ClientReply> {
        if (std::exchange(slept, true)) return simulation.server->Handle(request);
        absl::SleepFor(absl::Milliseconds(1100));
        return absl::UnavailableError("the connection broke");
      },
      {0, 1, /*patience=*/absl::Seconds(1)});
  EXPECT_OK(client.Next(/*wait=*/true));
}

TEST(RoundsTest, RoundsResumeToTheSameBitsFromANewOrAStoredCheckpoint) {
  const std::string spec = "group A 6 scaled\ngroup B 5 scaled\nparameter w [A, B]\ncounter n []";
  const auto run = [&](const std::string& folder, int64_t first, int64_t last) {
    const Simulation simulation(spec,
                                "clients: 5 per_round: 2 scheme: COVERING optimizer: FEDYOGI rates "
                                "{rate: 0.5} checkpoint_folder: '" +
                                    folder + "'");
    EXPECT_EQ(simulation.server->round(), first);
    double coverage = 0;
    while (simulation.server->round() < last)
      coverage =
          simulation
              .Round([](int64_t client, ClientTask& task) { task.weights["w"] += client - 1; })
              .coverage();
    return std::pair(Values(simulation.Moved("w")), coverage);
  };
  const std::string folder = testing::NewFolder();
  run(folder, 0, 3);
  EXPECT_EQ(run(folder, 3, 5), run("", 0, 5));
  const std::string stored = testing::NewFolder();
  std::filesystem::copy("tests/samples/checkpoint-version-1-of-rounds", stored,
                        std::filesystem::copy_options::recursive);
  EXPECT_EQ(run(stored, 3, 5), run("", 0, 5));

  // It is the same model, however it is narrowed.
  const std::string fixed = "counter n []\nparameter w [6, 5]";
  EXPECT_TRUE(
      Equal(Simulation(fixed, "clients: 1 optimizer: FEDYOGI checkpoint_folder: '" + stored + "'")
                .Moved("w")
                .view(-1),
            Floats(run("", 0, 5).first)));

  const proto::Federation other = Settings("clients: 1 checkpoint_folder: '" + folder + "'");
  EXPECT_THAT(FederatedServer::Create(ParseModelSpec(spec).value(), Indices(spec), other),
              IsInvalid("its optimizer is FEDYOGI"));
  EXPECT_THAT(FederatedServer::Create(ParseModelSpec(kVector).value(), Indices(kVector), other),
              IsInvalid("another spec"));
}

TEST(RoundsTest, NamesWhatIsWrongWithTheSettingsTheWeightsOrACaller) {
  const auto create = [](const std::string& settings, const TensorMap& weights = Indices(kVector)) {
    return FederatedServer::Create(ParseModelSpec(kVector).value(), weights, Settings(settings));
  };
  for (const auto& [settings, words] :
       std::map<std::string, std::string>{{"per_round: 5", "from 1 to 4 clients"},
                                          {"fraction: 0", "fraction"},
                                          {"per_round: 2 quorum: 3", "quorum"},
                                          {"rates {rate: 1.5}", "at most 1"},
                                          {"rates {rate: 1 share: 0}", "share"},
                                          {"stride: 0", "stride"},
                                          {"over_selection: 0.5", "over-selection"},
                                          {"deadline_millis: 0", "deadline"},
                                          {"max_change_norm: nan", "norm"},
                                          {"server_rate: -1", "above 0"}}) {
    EXPECT_THAT(create("clients: 4 " + settings), IsInvalid(words)) << settings;
  }
  EXPECT_THAT(create(""), IsInvalid("number of clients"));
  EXPECT_THAT(create("clients: 1", {}), IsInvalid("\"w\": the spec has it"));
  const at::Tensor anchor = at::zeros({0, 8});
  AttachTable(anchor, std::make_shared<Table>(TableOptions{"w", 8}));
  EXPECT_THAT(create("clients: 1", {{"w", anchor}}), IsInvalid("it is a table"));
  EXPECT_THAT(create("clients: 1", {{"w", at::zeros({7})}}),
              IsInvalid("the spec has the shape [8]"));
  EXPECT_THAT(create("clients: 1", {{"w", at::zeros({8})}, {"x", at::zeros({1})}}),
              IsInvalid("\"x\": the model has it"));
  EXPECT_THAT(create("clients: 1", {{"w", at::full({8}, NAN)}}), IsInvalid("NaN"));
  const Simulation simulation(kVector, "clients: 2");
  EXPECT_THAT(simulation.Client(2).Next(false),
              FailsWith(absl::StatusCode::kFailedPrecondition, "numbered from 0 to 1"));
  EXPECT_THAT(simulation.server->Handle({}),
              FailsWith(absl::StatusCode::kFailedPrecondition, "version 0 of the protocol"));
}

}  // namespace

}  // namespace gradwire
