// Draws options and events for a model with a table and a matrix that is updated by rows, and holds
// every step of every worker to an oracle that knows only dense matrices of doubles.

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/client/in_process.h"
#include "cc/table/embedding_tables.h"
#include "cc/testing/faults.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "cc/worker/parameter_server.h"

namespace gradwire {
namespace {

using testing::Random;

constexpr int64_t kIds = 40;
constexpr int kSteps = 9;
constexpr double kRate = 0.1;

struct Scenario {
  explicit Scenario(uint64_t own_seed) : seed(own_seed) {
    std::mt19937_64 random(seed);
    const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
    optimizer = std::vector<Optimizer>{{Sgd{}},
                                       {TorchSgd{0.5}},
                                       {Adagrad{0.01}},
                                       {Adagrad{0.01}},
                                       {TorchAdam{0.8, 0.9, 0.01}}}[algorithm = below(5)];
    optimizer.rowwise = algorithm == 3;
    optimizer.sparse_rows = true;
    optimizer.weight_decay = 0.1 * below(2);
    if (below(3) == 0) optimizer.ema_decay = 0.5;
    if (below(3) == 0 && algorithm == 4) optimizer.moment_bits = 8;
    table = {"table", 1 + below(20),           seed,
             1,       1 + below(2) * below(3), int64_t{below(2)} * (1 + below(4))};
    matrix_width = optimizer.rowwise ? 4096 : 3000 + below(9);
    workers = 1 + below(3);
    compression = std::vector<const char*>{"", "", "up=randomk:1; send=gradient",
                                           "up=randomk:1; send=change"}[below(4)];
    if (below(2) == 0) clip = 3;
    batches = 1 + below(2);
    nan_at = below(2 * kSteps);
    frozen_at = below(3 * kSteps);
    stops_at = below(kSteps);
    shards = {1 + below(4), 1 + below(4)};
    scales_loss = below(3) == 0;
    prefetches = below(2) == 0;
    loses_messages = below(6) == 0;
  }

  bool sends_change() const { return absl::StrContains(compression, "change"); }

  at::Tensor Ids(int attempt, int rank, int batch) const {
    return Random({2, 3}, seed * 1000 + attempt * 100UL + rank * 10UL + batch)
        .abs()
        .mul(14)
        .to(at::kLong)
        .clamp_max(kIds - 1);
  }

  // The matrix's gradient does not depend on its weights, which differ when workers send changes.
  at::Tensor Loss(const at::Tensor& bags, const at::Tensor& rows, const at::Tensor& bias,
                  int attempt, int rank) const {
    const at::Tensor pull = Random(rows.sizes(), attempt + rank).to(rows.scalar_type()) / 30;
    const double factor = attempt == nan_at && rank == workers - 1 ? std::nan("") : 1;
    return (bags - 1).square().sum() * factor + (rows * pull).sum() + bias.sum();
  }

  uint64_t seed;
  int algorithm;
  Optimizer optimizer;
  TableOptions table;
  int64_t matrix_width;
  int workers;
  const char* compression;
  std::optional<double> clip;
  int batches;
  int nan_at;
  int frozen_at;
  int stops_at;
  // Before and after the stop.
  std::array<int, 2> shards;
  bool scales_loss;
  bool prefetches;
  bool loses_messages;
};

// Far apart, and of both signs.
at::Tensor Spread(const at::Tensor& ids) { return (ids - 20) * 0x0123456789ABCDEF; }

// A matrix of which each step updates some rows.
struct OracleRows {
  explicit OracleRows(const at::Tensor& values)
      : start(values.detach().to(at::kDouble)),
        weights(start.clone()),
        first(start * 0),
        second(start * 0) {}

  void Update(const Scenario& s, int64_t id, const at::Tensor& gradient, int count) const {
    const at::Tensor w = weights[id];
    const at::Tensor g = gradient + w * s.optimizer.weight_decay;
    if (s.algorithm < 2) {
      w.sub_(first[id].mul_(0.5 * s.algorithm).add_(g) * kRate);
    } else if (s.algorithm < 4) {
      w.sub_(g * kRate /
             (first[id].add_(s.algorithm == 3 ? g.square().mean() : g.square()) + 0.01).sqrt());
    } else {
      const at::Tensor mean = first[id].mul_(0.8).add_(g * 0.2) / (1 - std::pow(0.8, count));
      const at::Tensor variance =
          second[id].mul_(0.9).add_(g.square() * 0.1) / (1 - std::pow(0.9, count));
      w.sub_(mean * kRate / (variance.sqrt() + 0.01));
    }
  }

  void Forget(int64_t id) const {
    weights[id].copy_(start[id]);
    first[id].zero_();
    second[id].zero_();
  }

  at::Tensor start;
  at::Tensor weights;
  at::Tensor first;
  at::Tensor second;
};

class Oracle {
 public:
  explicit Oracle(const Scenario& s)
      : s_(s),
        table_(EmbeddingTables(std::vector{s.table})->forward({{0, Spread(at::arange(kIds))}})[0]),
        matrix_(Random({kIds, s.matrix_width}, 1)) {}

  // Returns the two matrices after the attempt.
  std::array<at::Tensor, 2> Attempt(int attempt) {
    if (attempt != s_.nan_at || attempt == s_.frozen_at) Step(attempt);
    return {table_.weights.clone(), matrix_.weights.clone()};
  }

 private:
  void Step(int attempt) {
    const bool is_frozen = attempt == s_.frozen_at;
    const auto clip = [&](std::array<at::Tensor, 3>& all) {
      const auto norm = (all[0].square().sum() + all[1].square().sum() + all[2].square().sum())
                            .sqrt()
                            .item<double>();
      for (at::Tensor& each : all) each = each * std::min(1.0, s_.clip.value_or(1e9) / norm);
    };
    std::array<at::Tensor, 3> mean = {table_.start * 0, matrix_.start * 0,
                                      at::zeros({2}, at::kDouble)};
    const at::Tensor touched = at::zeros({kIds}, at::kBool);
    for (int rank = 0; rank < s_.workers; ++rank) {
      std::array<at::Tensor, 3> own = {testing::Trainable(table_.weights),
                                       testing::Trainable(matrix_.weights),
                                       testing::Trainable(mean[2])};
      for (int batch = 0; batch < s_.batches; ++batch) {
        const at::Tensor ids = s_.Ids(attempt, rank, batch);
        touched.index_fill_(0, ids.view(-1), true);
        s_.Loss(at::embedding(own[0], ids).mean(1), at::embedding(own[1], ids), own[2], attempt,
                rank)
            .backward();
      }
      own = {is_frozen ? table_.start * 0 : own[0].grad(), own[1].grad(), own[2].grad()};
      if (*s_.compression != '\0') clip(own);
      for (const int i : {0, 1, 2}) mean[i] += own[i] / s_.workers;
    }
    if (*s_.compression == '\0') clip(mean);
    Apply(mean, touched, is_frozen);
  }

  void Apply(const std::array<at::Tensor, 3>& mean, const at::Tensor& touched, bool is_frozen) {
    ++count_;
    steps_ += is_frozen ? 0 : 1;
    for (int64_t id = 0; id < kIds; ++id) {
      const bool is_touched = touched[id].item<bool>();
      if (is_touched) matrix_.Update(s_, id, mean[1][id], count_);
      if (is_frozen) continue;
      if (is_touched) last_[id] = steps_;
      if (is_touched && ++seen_[id] >= s_.table.admit_after)
        table_.Update(s_, id, mean[0][id], count_);
      if (s_.table.evict_after == 0 || steps_ - last_[id] < s_.table.evict_after) continue;
      seen_[id] = 0;
      table_.Forget(id);
    }
  }

  const Scenario& s_;
  OracleRows table_;
  OracleRows matrix_;
  int count_ = 0;
  int steps_ = 0;
  std::array<int, kIds> seen_{};
  std::array<int, kIds> last_{};
};

using History = std::vector<std::array<at::Tensor, 2>>;

// Trains up to the attempt `end`. The first worker adds what it has after each to `history`.
void Train(const Scenario& s, RunOptions options, int end, History& history) {
  options.clip_global_norm = s.clip;
  options.skip_non_finite = true;
  if (s.scales_loss) options.loss_scaling = {1024, 2};
  const int rank = options.cluster.rank;
  if (s.loses_messages && s.workers > 1) testing::MakeLossy(options.cluster, s.seed + rank);
  EmbeddingTables tables(std::vector{s.table});
  const at::Tensor matrix = testing::Trainable(Random({kIds, s.matrix_width}, 1 + rank));
  const at::Tensor bias = testing::Trainable(at::zeros({2}));
  const auto server = ParameterServer::Create(s.optimizer, options).value();
  ASSERT_OK(server->RegisterAll(tables->named_parameters()));
  ASSERT_OK(server->Register("embedding", {matrix}));
  ASSERT_OK(server->Register("bias", {bias}));
  ASSERT_OK(server->Resume());
  for (auto attempt = static_cast<int>(server->progress().steps + server->progress().skipped_steps);
       attempt < end; ++attempt) {
    tables->parameters()[0].requires_grad_(attempt != s.frozen_at);
    for (int batch = 0; batch < s.batches; ++batch) {
      const at::Tensor ids = s.Ids(attempt, rank, batch);
      const at::Tensor bags = tables->forward({{0, Spread(ids), Pooling::kMean}})[0];
      const at::Tensor rows = at::embedding(matrix, ids, -1, false, /*sparse=*/batch == 0);
      server->ScaleLoss(s.Loss(bags, rows, bias, attempt, rank)).backward();
    }
    if (s.prefetches) tables->Prefetch({{0, Spread(s.Ids(attempt + 1, rank, 0))}});
    ASSERT_OK(server->Step(kRate));
    const c10::NoGradGuard no_grad;
    if (rank == 0)
      history.push_back({tables->forward({{0, Spread(at::arange(kIds))}})[0], matrix.clone()});
  }
}

History Run(const Scenario& s, const std::vector<std::pair<int, int>>& ends_and_shards) {
  const std::string folder = testing::NewFolder();
  History history;
  for (const std::pair<int, int>& launch : ends_and_shards) {
    const std::vector<Cluster> clusters =
        s.workers == 1 ? std::vector<Cluster>(1) : InProcessCluster(s.workers, launch.second);
    testing::InThreads(s.workers, [&](int rank) {
      SCOPED_TRACE(absl::StrCat("seed ", s.seed, ", worker ", rank));
      RunOptions options = testing::Saving(testing::Compressing(s.compression), folder, 2);
      options.cluster = clusters[rank];
      Train(s, options, launch.first, history);
    });
  }
  std::filesystem::remove_all(folder);
  return history;
}

TEST(RowCombinationsTest, EveryRunAgreesWithTheOracleAndResumesToTheBitOnOtherShards) {
  for (uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    const Scenario s(seed);
    const History whole = gradwire::Run(s, {{kSteps, 1}});
    const History resumed = gradwire::Run(s, {{s.stops_at, s.shards[0]}, {kSteps, s.shards[1]}});
    Oracle oracle(s);
    for (int attempt = 0; attempt < kSteps; ++attempt) {
      SCOPED_TRACE(absl::StrCat("seed ", seed, ", attempt ", attempt));
      const std::array<at::Tensor, 2> expected = oracle.Attempt(attempt);
      for (const int i : {0, 1}) {
        ASSERT_TRUE(testing::Equal(resumed.at(attempt)[i], whole.at(attempt)[i])) << i;
        // Each worker's own optimizer then moves the matrix.
        if (i == 1 && s.sends_change() && s.workers > 1) continue;
        ASSERT_TRUE(testing::Near(whole[attempt][i], expected[i], 2e-5)) << i;
      }
    }
  }
}

}  // namespace
}  // namespace gradwire
