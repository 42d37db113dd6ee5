#include <ATen/core/Tensor.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cc/accounting/accountant.h"
#include "cc/federated/federated_client.h"
#include "cc/federated/federated_server.h"
#include "cc/federated/spec_text.h"
#include "cc/testing/fake_file_system.h"
#include "cc/testing/federation.h"
#include "cc/testing/job.h"
#include "cc/testing/manual_env.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using ::testing::ElementsAre;
using testing::FailsWith;
using testing::FakeFileSystem;
using ::testing::HasSubstr;
using testing::IsInvalid;
using testing::kVector;
using testing::NewFederation;
using testing::Simulation;

// No seed reaches the noise or the draws, so each bound here is of at least six deviations.

constexpr const char* kSmall =
    "clients: 4 per_round: 2 checkpoint_folder: '/run' privacy {epsilon: 3 delta: 1e-5 rounds: 3} ";

double Number(const at::Tensor& tensor) { return tensor.item<double>(); }

struct Zeros {
  Zeros(const std::string& spec, const std::string& settings) {
    TensorMap weights = testing::Indices(spec);
    for (auto& [name, each] : weights) each.zero_();
    server =
        FederatedServer::Create(ParseModelSpec(spec).value(), weights, testing::Settings(settings))
            .value();
  }

  proto::RoundReport Round(Simulation::Change change) const {
    return testing::TryRound(server, change).value();
  }

  std::shared_ptr<FederatedServer> server;
};

TEST(PrivatePolicyTest, ClipsEachChangeAndAddsTheNoiseThatItReports) {
  for (const char* secure : {"", "secure_aggregation {}"}) {
    const Zeros run(
        "parameter w [100000]",
        absl::StrCat("clients: 10 privacy {epsilon: 8 delta: 1e-3 rounds: 1 clip_norm: 2} ",
                     secure));
    const proto::RoundReport report =
        run.Round([](int64_t /*id*/, ClientTask& task) { task.weights["w"][0] = 1e9; });
    const at::Tensor moved = run.server->Weights()->at("w");
    const double z = report.privacy().noise_multiplier();
    EXPECT_NEAR(EpsilonOf({{1, z, 1}}, 1e-3), 8, 0.02);
    EXPECT_NEAR(Number(moved.slice(0, 1).std()), z * 2 / 10, 0.015 * z * 2 / 10);
    EXPECT_NEAR(Number(moved[0]), 2, 6.5 * z * 2 / 10);
  }
}

TEST(PrivatePolicyTest, AdaptiveClippingPaysForItsCountWithMoreNoise) {
  const Zeros run("parameter w [200000]", "clients: 10 privacy {epsilon: 2 delta: 1e-3 rounds: 1}");
  const double z =
      run.Round([](int64_t /*id*/, ClientTask& /*task*/) {}).privacy().noise_multiplier();
  // The count's noise is z, which leaves the changes three quarters of 1 / z^2.
  EXPECT_NEAR(Number(run.server->Weights()->at("w").std()) / (z * 0.1 / 10), 1 / std::sqrt(0.75),
              0.012);
}

TEST(PrivatePolicyTest, DividesByTheClientsThatItExpectedOfEachWeight) {
  for (const char* scheme : {"STATIC", "RANDOM"}) {
    const Zeros run("group K 4 scaled\nparameter w [K, 10]",
                    absl::StrCat("clients: 8 rates {rate: 1} rates {rate: 0.5} privacy {epsilon: "
                                 "1e7 delta: 1e-3 rounds: 1 clip_norm: 10} scheme: ",
                                 scheme));
    run.Round([](int64_t id, ClientTask& task) {
      task.weights["w"].add_(1);
      task.samples = id == 0 || id == 7 ? 0 : 1;
    });
    const at::Tensor moved = run.server->Weights()->at("w");
    EXPECT_NEAR(Number(moved.mean()), 0.75, 0.01);
    if (scheme == std::string("STATIC")) {
      EXPECT_TRUE(testing::Near(moved.mean(1), testing::Floats({0.75, 0.75, 0.75, 0.75}), 0.01));
    }
  }
}

TEST(PrivatePolicyTest, TheNormFindsTheMedianClients) {
  const Simulation simulation(kVector, "clients: 41 privacy {epsilon: 1e4 delta: 1e-3 rounds: 70}");
  double norm = 0;
  while (!simulation.server->IsBudgetSpent()) {
    norm = simulation
               .Round([](int64_t id, ClientTask& task) {
                 task.weights["w"][0].add_(
                     2 + 0.1 * std::clamp<double>(static_cast<double>(id - 20), -1, 1));
               })
               .privacy()
               .clip_norm();
  }
  EXPECT_NEAR(norm, 2, 0.6);
}

TEST(PrivatePolicyTest, DrawsAreSecretAndOfNoFixedSize) {
  std::set<int> sizes;
  std::set<std::vector<int64_t>> draws;
  int all = 0;
  for (int run = 0; run < 30; ++run) {
    const Simulation simulation(
        kVector, "clients: 1000 per_round: 20 seed: 1 privacy {epsilon: 1 delta: 1e-5 rounds: 1}");
    std::vector<int64_t> drawn;
    all += *sizes
                .insert(
                    simulation.Round([&](int64_t id, ClientTask& /*task*/) { drawn.push_back(id); })
                        .clients_size())
                .first;
    draws.insert(drawn);
  }
  EXPECT_EQ(draws.size(), 30);
  EXPECT_GT(sizes.size(), 3);
  EXPECT_NEAR(all, 600, 160);
}

TEST(PrivatePolicyTest, EachRoundReportsWhatIsSpentAndTheServerStopsAtTheBudget) {
  FakeFileSystem files;
  for (int round = 1; round <= 3; ++round) {
    const Simulation simulation(kVector, kSmall, files);
    EXPECT_FALSE(simulation.server->IsBudgetSpent());
    const proto::RoundReport report = simulation.Round();
    EXPECT_EQ(report.privacy().epsilon(),
              EpsilonOf({{0.5, report.privacy().noise_multiplier(), round}}, 1e-5));
    EXPECT_THAT(DescribeRound(report),
                HasSubstr(absl::StrCat("at delta 1e-05, with ", 3 - round, " rounds left")));
    EXPECT_EQ(report.privacy().epsilon() > 2.99 && report.privacy().epsilon() <= 3, round == 3);
  }
  const Simulation spent(kVector, kSmall, files);
  EXPECT_TRUE(spent.server->IsBudgetSpent());
  EXPECT_THAT(spent.server->RunRound(),
              FailsWith(absl::StatusCode::kResourceExhausted, "3 rounds have cost an epsilon of"));
}

TEST(PrivatePolicyTest, OtherSettingsOnAResumeDoNotStretchTheBudget) {
  FakeFileSystem files;
  Simulation(kVector, kSmall, files).Round();
  const Simulation longer(kVector, absl::StrReplaceAll(kSmall, {{"rounds: 3", "rounds: 30"}}),
                          files);
  const int64_t left = longer.Round().privacy().rounds_left();
  double epsilon = 0;
  while (!longer.server->IsBudgetSpent()) epsilon = longer.Round().privacy().epsilon();
  EXPECT_EQ(longer.server->round(), 2 + left);
  EXPECT_LT(left, 25);
  EXPECT_NEAR(epsilon, 2.9, 0.1);
}

int64_t RoundsLeft(FileSystem& files) {
  const Simulation simulation(kVector, kSmall, files);
  return simulation.server->IsBudgetSpent() ? 0 : simulation.Round().privacy().rounds_left() + 1;
}

TEST(PrivatePolicyTest, WhereverTheDiskFailsNoModelIsShownBeforeItsCostIsOnRecord) {
  std::set<std::pair<bool, int64_t>> outcomes;
  for (int working = 0, calls = 1; working <= calls; ++working) {
    FakeFileSystem files;
    bool has_moved = false;
    {
      const Simulation simulation(kVector, kSmall, files);
      calls = 0;
      files.before_call = [&] {
        return ++calls > working ? absl::DataLossError("no disk") : absl::OkStatus();
      };
      simulation.Try([](int64_t /*id*/, ClientTask& /*task*/) {}).IgnoreError();
      has_moved = !testing::AllZero(simulation.Moved("w"));
    }
    files.before_call = [] { return absl::OkStatus(); };
    files.LosePower(FakeFileSystem::Survivors::kNothing);
    outcomes.emplace(has_moved, RoundsLeft(files));
  }
  EXPECT_THAT(outcomes, ElementsAre(std::pair(false, 3), std::pair(true, 2)));
}

TEST(PrivatePolicyTest, ADamagedCheckpointOrALostLedgerGivesNothingBack) {
  for (const char* lost : {"/run/000002-step-2/manifest", "/run/privacy.txtpb"}) {
    FakeFileSystem files;
    EXPECT_EQ(RoundsLeft(files), 3);
    EXPECT_EQ(RoundsLeft(files), 2);
    ASSERT_OK(files.Remove(lost));
    EXPECT_EQ(RoundsLeft(files), 1);
    files.Contents("/run/privacy.txtpb").clear();
    EXPECT_THAT(NewFederation(kVector, kSmall, files),
                FailsWith(absl::StatusCode::kDataLoss, "privacy.txtpb is damaged"));
  }
}

TEST(PrivatePolicyTest, ARoundThatFailsOrHasNoAudienceShowsNothingAndCostsNothing) {
  FakeFileSystem files;
  testing::ManualEnv env;
  {
    const Simulation simulation(
        kVector, absl::StrReplaceAll(kSmall, {{"per_round: 2", "deadline_millis: 500"}}), files,
        &env);
    EXPECT_THAT(simulation.server->RunRound()->warnings(),
                ElementsAre(HasSubstr("fewer than 2 clients have shown up")));
    EXPECT_FALSE(
        simulation.server->SimulateRound([](int64_t /*id*/) { return absl::CancelledError(""); })
            .ok());
    EXPECT_TRUE(testing::AllZero(simulation.Moved("w")));
  }
  EXPECT_EQ(RoundsLeft(files), 3);
}

TEST(PrivatePolicyTest, AStoredRunResumesWithItsLedgerItsNormAndItsClientsMemories) {
  const std::string folder = testing::NewFolder();
  std::filesystem::copy("tests/samples/checkpoint-version-1-of-private-rounds", folder,
                        std::filesystem::copy_options::recursive);
  const Simulation simulation(
      "group K 4 scaled\nparameter w [K]\nlocal own [K]",
      "clients: 2 privacy {epsilon: 3 delta: 1e-5 rounds: 4} checkpoint_folder: '" + folder + "'");
  const proto::RoundReport report = simulation.Round([](int64_t id, ClientTask& task) {
    const at::Tensor own = testing::Floats({0, 0, 0, 0});
    EXPECT_OK(task.RestoreLocal({{"own", own}}));
    EXPECT_THAT(testing::Values(own.sub(id)), ElementsAre(1, 2, 3, 4));
  });
  EXPECT_EQ(report.round(), 2);
  EXPECT_EQ(report.privacy().rounds_left(), 1);
  EXPECT_NEAR(report.privacy().clip_norm(), 0.167103, 1e-6);
}

TEST(PrivatePolicyTest, RefusesSettingsThatWouldVoidIt) {
  const std::string budget = "privacy {epsilon: 2 delta: 1e-5 rounds: 100} ";
  for (const auto& [settings, words] : std::map<std::string, std::string>{
           {"privacy {}", "epsilon above 0"},
           {"privacy {epsilon: inf delta: 1e-5 rounds: 1}", "epsilon above 0"},
           {"privacy {epsilon: 1 delta: 0.001 rounds: 1}", "below 1 / 1000"},
           {"privacy {epsilon: 1 delta: 1e-5 rounds: 1 clip_norm: 0}", "clipped to"},
           {budget + "weight_by_samples: true", "outweigh the noise"},
           {budget + "over_selection: 2", "over-selection"},
           {budget + "quorum: 2", "quorum"},
           {budget + "max_change_norm: 1", "second bound"},
           {budget + "concurrency: 100", "speed"},
           {budget + "secure_aggregation {fewest_clients: 30}", "all but sure to draw 38"}}) {
    EXPECT_THAT(NewFederation(kVector, "clients: 1000 per_round: 50 " + settings), IsInvalid(words))
        << settings;
  }
  EXPECT_OK(NewFederation(kVector, "clients: 1000 per_round: 50 secure_aggregation {} " + budget));
  EXPECT_THAT(NewFederation("statistic mean [2]", "clients: 9 " + budget),
              IsInvalid("\"mean\": it is a statistic"));
  const auto server = NewFederation(kVector, "clients: 9 " + budget).value();
  EXPECT_THAT(server->RunRound(),
              FailsWith(absl::StatusCode::kFailedPrecondition, "needs a checkpoint folder"));
  EXPECT_THAT(server->RunEvaluation(1), IsInvalid("outside the budget"));

  FakeFileSystem files;
  Simulation(kVector, kSmall, files).Round();
  EXPECT_THAT(NewFederation(kVector, "clients: 4 checkpoint_folder: '/run'", files),
              IsInvalid("would void"));
  Simulation(kVector, "clients: 4 checkpoint_folder: '/open'", files).Round();
  EXPECT_THAT(NewFederation(kVector, "clients: 4 checkpoint_folder: '/open' " + budget, files),
              IsInvalid("would not cover it"));
}

}  // namespace
}  // namespace gradwire
