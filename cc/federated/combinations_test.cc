#include <ATen/core/Tensor.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cc/federated/federated_client.h"
#include "cc/federated/federated_server.h"
#include "cc/testing/fake_file_system.h"
#include "cc/testing/federation.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::Simulation;
using testing::Values;

// A client reads from `index` which elements it has, so the oracle needs no schedule.
constexpr const char* kSpec =
    "group V 3 labels\ngroup K 6 scaled\nparameter w [V, K]\nfrozen index [V, K]\nlocal own [V, K]";
constexpr int kSize = 18;
constexpr int kClients = 16;
constexpr int kRounds = 4;

struct Scenario {
  explicit Scenario(int seed) : random(seed) {
    is_secure = Chance(40);
    is_private = Chance(30);
    const bool is_buffered = !is_secure && !is_private && Chance(40);
    Add(100, absl::StrCat("clients: ", kClients, " checkpoint_folder: '/run' seed: ", seed));
    const std::array schemes = {"STATIC", "ROLLING", "COVERING", "RANDOM"};
    Add(100, absl::StrCat("scheme: ", schemes[random() % (is_secure || is_private ? 3 : 4)]));
    is_mixed = Add(70, "rates {rate: 1} rates {rate: 0.5}");
    Add(30, "proximal: 0.1");
    Add(is_secure ? 100 : 0,
        absl::StrCat("secure_aggregation {neighbours: ", 4 + 4 * (random() % 4), "}"));
    has_momentum = Add(30, "optimizer: FEDAVGM");
    Add(is_secure ? 0 : 30, "compression: 'up=fp16; up_feedback=on'");
    if (Chance(30) || is_private) norm = 2;
    // With every client drawn and next to no noise, a private round can be foreseen too.
    if (Add(is_private ? 100 : 0, "privacy {epsilon: 1e9 delta: 1e-3 rounds: 4 clip_norm: 2}"))
      return;
    Add(norm > 0 ? 100 : 0, "max_change_norm: 2");
    Add(40, "dynamic: true");
    is_weighted = Add(40, "weight_by_samples: true");
    Add(100, "per_round: 10");
    is_buffered ? Add(100, "concurrency: 13") : Add(30, "over_selection: 1.3");
  }

  bool Chance(unsigned percent) { return random() % 100 < percent; }

  bool Add(unsigned percent, const std::string& text) {
    if (!Chance(percent)) return false;
    absl::StrAppend(&settings, text, " ");
    return true;
  }

  std::mt19937 random;
  std::string settings;
  bool is_secure = false;
  bool is_private = false;
  bool is_mixed = false;
  bool is_weighted = false;
  bool has_momentum = false;
  double norm = 0;
};

// What one client has sent, by global element.
struct Sent {
  std::map<int, double> changes;
  std::vector<int> held;
  double weight = 1;
};

class Trial {
 public:
  explicit Trial(int seed) : scenario_(seed) {}

  const std::string& settings() const { return scenario_.settings; }

  // Returns how many replies it has checked.
  int64_t Round() {
    if (!simulation_ || scenario_.Chance(25)) {
      simulation_.reset();
      simulation_ = std::make_unique<Simulation>(kSpec, scenario_.settings, files_);
    }
    if (!scenario_.is_secure && !scenario_.is_private && scenario_.Chance(30)) Evaluate();
    sent_.clear();
    const proto::RoundReport report =
        simulation_->server
            ->SimulateRound([&](int64_t id) {
              // It may be away at any stage.
              if (scenario_.Chance(3)) return absl::OkStatus();
              const ClientOptions options{id, id == 1 && !scenario_.is_private ? 0.4 : 1};
              return FederatedClient(SimulatedLink(simulation_->server), options)
                  .RunOnce([&](ClientTask& task) { return Train(id, task); });
            })
            .value();
    for (const int64_t each : report.sums()) EXPECT_GE(each, 3);
    Apply(report);
    const std::vector<float> moved = Values(simulation_->Moved("w"));
    for (int i = 0; i < kSize; ++i) EXPECT_NEAR(moved[i], moved_[i], 1e-3) << i;
    return report.accepted();
  }

 private:
  void Evaluate() const {
    const auto measure = [](ClientTask& task) {
      task.samples = 2;
      return absl::OkStatus();
    };
    const auto play = [&](int64_t id) { return simulation_->Client(id).RunOnce(measure, measure); };
    EXPECT_EQ(simulation_->server->SimulateEvaluation(3, play)->samples(), 6);
  }

  absl::Status Train(int64_t id, ClientTask& task) {
    const at::Tensor own = task.weights["own"] = task.weights["w"].mul(0);
    EXPECT_OK(task.RestoreLocal(task.weights));
    task.samples = scenario_.Chance(5) ? 0 : 1 + id % 3;
    if (scenario_.Chance(50)) task.labels = {id % 3, (id + 1) % 3};
    Sent& sent =
        sent_[id] = {{}, {}, scenario_.is_weighted ? static_cast<double>(task.samples) : 1};
    double squares = 0;
    const std::vector<float> indices = Values(task.weights["index"]);
    for (size_t i = 0; i < indices.size(); ++i) {
      const int index = sent.held.emplace_back(static_cast<int>(indices[i]));
      float& count = own.mutable_data_ptr<float>()[i];
      EXPECT_LE(count, own_[id][index].tried);
      EXPECT_GE(count++, own_[id][index].accepted);
      ++own_[id][index].tried;
      const bool is_written = task.labels.empty() || absl::c_linear_search(task.labels, index / 6);
      // A plain server counts the rows that it leaves out towards the norm, and a secure client
      // does not.
      const double change = static_cast<double>(scenario_.random() % 17) / 8 - 1;
      if (is_written || !scenario_.is_secure) squares += change * change;
      task.weights["w"].mutable_data_ptr<float>()[i] += static_cast<float>(change);
      if (is_written) sent.changes[index] = change;
    }
    for (auto& [index, change] : sent.changes)
      change *= scenario_.norm > 0 ? std::min(1.0, scenario_.norm / std::sqrt(squares)) : 1;
    if (scenario_.Chance(4)) task.weights["w"].fill_(NAN);
    return absl::OkStatus();
  }

  void Apply(const proto::RoundReport& report) {
    if (!report.applied()) return;
    std::array<double, kSize> sums{};
    std::array<double, kSize> writers{};
    for (const proto::RoundReport::Client& each : report.clients()) {
      if (each.outcome() != "accepted") continue;
      const Sent& sent = sent_.at(each.id());
      for (const int index : sent.held) ++own_[each.id()][index].accepted;
      for (const auto& [index, change] : sent.changes) {
        sums[index] += sent.weight * change;
        writers[index] += sent.weight;
      }
    }
    if (scenario_.is_private) ExpectWriters(writers);
    for (int i = 0; i < kSize; ++i) {
      if (writers[i] > 0)
        moved_[i] += momentum_[i] =
            (scenario_.has_momentum ? 0.9 * momentum_[i] : 0) + sums[i] / writers[i];
    }
  }

  // The last half of the clients are the small ones, and all of those have the same window.
  void ExpectWriters(std::array<double, kSize>& writers) const {
    writers.fill(scenario_.is_mixed ? kClients / 2 : kClients);
    if (!scenario_.is_mixed) return;
    for (const int index : sent_.rbegin()->second.held) writers[index] = kClients;
  }

  // How often a client has added 1 to an element of its local tensor.
  struct Count {
    int tried = 0;
    int accepted = 0;
  };

  Scenario scenario_;
  testing::FakeFileSystem files_;
  std::unique_ptr<Simulation> simulation_;
  std::map<int64_t, Sent> sent_;
  std::map<int64_t, std::array<Count, kSize>> own_;
  std::array<double, kSize> moved_{};
  std::array<double, kSize> momentum_{};
};

TEST(FederatedCombinationsTest, EveryRoundMatchesAnOracle) {
  int64_t replies = 0;
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    Trial trial(seed);
    SCOPED_TRACE(trial.settings());
    for (int round = 0; round < kRounds; ++round) replies += trial.Round();
  }
  EXPECT_GT(replies, 100 * kRounds * 7);
}

}  // namespace
}  // namespace gradwire
