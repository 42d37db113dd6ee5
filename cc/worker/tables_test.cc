// Tables and sparse rows in a run: what is sent, what is stored, and what is refused.

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/ones.h>
#include <gtest/gtest.h>

#include <atomic>
#include <filesystem>
#include <fstream>

#include "absl/strings/match.h"
#include "absl/synchronization/notification.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/checkpoint/serving.h"
#include "cc/client/in_process.h"
#include "cc/plan/plan.h"
#include "cc/table/embedding_tables.h"
#include "cc/table/row_scan.h"
#include "cc/tensor/safetensors.h"
#include "cc/testing/card.h"
#include "cc/testing/fake_file_system.h"
#include "cc/testing/faults.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "cc/worker/parameter_server.h"

namespace gradwire {
namespace {

using testing::Equal;
using testing::FailsWith;
using testing::IsInvalid;
using testing::Random;
using Code = absl::StatusCode;

std::vector<TableOptions> TwoTables() {
  return {{"item", 8, 3}, {"user", 3, 3, 0.05, /*admit_after=*/2}};
}

struct Program {
  explicit Program(const RunOptions& options, const Optimizer& optimizer = {Adagrad{}},
                   const std::vector<TableOptions>& settings = TwoTables())
      : tables(settings), server(ParameterServer::Create(optimizer, options).value()) {
    EXPECT_OK(server->RegisterAll(tables->named_parameters()));
  }

  absl::Status Step(int64_t first, int64_t end) {
    const at::Tensor ids = at::arange(first, end);
    (tables->Concatenated({{0, ids}, {1, ids}}) - 1).square().sum().backward();
    return server->Step(0.1);
  }

  at::Tensor Rows(int64_t end = 3000) const {
    const c10::NoGradGuard no_grad;
    return tables->Concatenated({{0, at::arange(end)}, {1, at::arange(end)}});
  }

  EmbeddingTables tables;
  std::unique_ptr<ParameterServer> server;
};

RunOptions SavingIn(const std::string& folder, const Cluster& cluster = {}) {
  RunOptions options = testing::Saving({}, folder, /*every_steps=*/1);
  options.cluster = cluster;
  return options;
}

proto::Manifest NewestManifest(const std::string& folder) {
  return ReadManifest(FileSystem::Posix(), ListCheckpoints(FileSystem::Posix(), folder)->at(0))
      .value();
}

// The records of each layer.
std::vector<uint64_t> LayersIn(const std::string& folder) {
  std::vector<uint64_t> layers;
  const proto::Manifest manifest = NewestManifest(folder);
  for (const proto::Manifest::RowFile& file : manifest.row_files()) {
    layers.resize(file.layer() + 1);
    layers.back() += file.records();
  }
  return layers;
}

void InJob(int workers, int shards, const std::function<void(const Cluster&)>& program) {
  const std::vector<Cluster> clusters =
      workers == 1 ? std::vector<Cluster>(1) : InProcessCluster(workers, shards);
  testing::InThreads(workers, [&](int rank) { program(clusters[rank]); });
}

TEST(TablesTest, LaterCheckpointsWriteOnlyWhatHasChangedUntilTheChainIsTwiceTheTable) {
  for (const int workers : {1, 2}) {
    const std::string folder = testing::NewFolder();
    const auto train = [&](int shards, const std::vector<std::pair<int, int>>& batches) {
      InJob(workers, shards, [&](const Cluster& cluster) {
        Program program(SavingIn(folder, cluster));
        ASSERT_OK(program.server->Resume());
        for (const auto& [first, end] : batches) ASSERT_OK(program.Step(first, end));
      });
      return LayersIn(folder);
    };
    EXPECT_EQ(train(2, {{0, 1000}, {0, 10}}), (std::vector<uint64_t>{2000, 20}));
    EXPECT_EQ(train(3, {{995, 1005}}), (std::vector<uint64_t>{2000, 20, 20}));
    const std::string newest = ListCheckpoints(FileSystem::Posix(), folder)->at(0);
    EXPECT_EQ(std::filesystem::hard_link_count(newest + "/layer-0-0.rows"), 3);
    EXPECT_EQ(train(1, {{0, 1000}, {0, 1}}), std::vector<uint64_t>{2010});
  }
}

TEST(TablesTest, RowsThatTheProgramPutsReachTheNextCheckpoint) {
  const std::string folder = testing::NewFolder();
  Program program(SavingIn(folder));
  ASSERT_OK(program.server->Resume());
  ASSERT_OK(program.Step(0, 100));
  ASSERT_OK(program.tables->table(0).Put(at::arange(200, 202), at::ones({2, 8})));
  ASSERT_OK(program.Step(0, 1));
  ASSERT_OK(program.server->Finish());
  const Program served({});
  ASSERT_OK(LoadWeights(folder, *served.tables));
  EXPECT_TRUE(Equal(served.Rows(), program.Rows()));
}

TEST(TablesTest, ALossOfPowerAtAnyMomentLeavesAWholeChain) {
  std::vector<at::Tensor> expected;
  Program plain({});
  for (int step = 0; step <= 4; ++step) {
    expected.push_back(plain.Rows(100));
    ASSERT_OK(plain.Step(step, step == 0 ? 100 : 2 * step));
  }
  for (int64_t calls = 0, saved = 0; saved < 4; ++calls) {
    testing::FakeFileSystem files;
    RunOptions options;
    options.checkpoint = {"/run", /*every_steps=*/0, /*keep=*/1};
    options.checkpoint->files = &files;
    {
      Program program(options);
      ASSERT_OK(program.server->Resume());
      files.before_call = [left = calls]() mutable {
        return --left < 0 ? absl::InternalError("no power") : absl::OkStatus();
      };
      for (saved = 0; saved < 4; ++saved) {
        ASSERT_OK(program.Step(saved, saved == 0 ? 100 : 2 * saved));
        if (!program.server->SaveCheckpoint().ok()) break;
      }
    }
    files.LosePower(calls % 2 == 0 ? testing::FakeFileSystem::Survivors::kNothing
                                   : testing::FakeFileSystem::Survivors::kNames);
    files.before_call = [] { return absl::OkStatus(); };
    const Program again(options);
    ASSERT_OK(again.server->Resume());
    ASSERT_GE(again.server->progress().steps, saved) << calls;
    ASSERT_TRUE(Equal(again.Rows(100), expected.at(again.server->progress().steps))) << calls;
  }
}

TEST(TablesTest, ADamagedLayerSendsARunBackToTheCheckpointBefore) {
  for (const int workers : {1, 2}) {
    const std::string folder = testing::NewFolder();
    at::Tensor first;
    InJob(workers, 2, [&](const Cluster& cluster) {
      Program program(SavingIn(folder, cluster));
      ASSERT_OK(program.server->Resume());
      ASSERT_OK(program.Step(0, 100));
      if (cluster.rank == 0) first = program.Rows();
      ASSERT_OK(program.Step(0, 20));
    });
    std::fstream(ListCheckpoints(FileSystem::Posix(), folder)->at(0) + "/layer-1-0.rows").seekp(40)
        << "x";
    InJob(workers, 2, [&](const Cluster& cluster) {
      const Program program(SavingIn(folder, cluster));
      ASSERT_OK(program.server->Resume());
      EXPECT_TRUE(Equal(program.Rows(), first));
    });
  }
}

TEST(TablesTest, AJobsTablesAreServedExportedAndResumedInOneProcess) {
  const std::string folder = testing::NewFolder();
  at::Tensor trained;
  InJob(2, 3, [&](const Cluster& cluster) {
    Program program(SavingIn(folder, cluster));
    ASSERT_OK(program.server->Resume());
    for (int step = 0; step < 3; ++step) ASSERT_OK(program.Step(step * 500 + cluster.rank, 2000));
    EXPECT_EQ(program.tables->table(1).Stats()->counted, 500);
    EXPECT_THAT(program.tables->table(0).Put(at::arange(1), at::ones({1, 8})),
                FailsWith(Code::kFailedPrecondition, "on the shards"));
    const at::Tensor rows = program.Rows();
    if (cluster.rank == 1) {
      trained = rows;
      ASSERT_OK(program.tables->table(0).Export(folder + "/item.safetensors"));
    }
    program.server.reset();
    EXPECT_TRUE(Equal(program.Rows(), rows));
    EXPECT_EQ(program.tables->table(0).Here().value()->State().state_width(), 8);
  });
  const Program served({});
  ASSERT_OK(LoadWeights(folder, *served.tables));
  EXPECT_TRUE(Equal(served.Rows(), trained));
  EXPECT_EQ(served.tables->table(0).Stats()->rows, 2000);
  const TensorMap one =
      ReadSafetensors(*FileSystem::Posix().Open(folder + "/item.safetensors").value()).value();
  EXPECT_TRUE(Equal(one.at("weights"), trained.index_select(0, one.at("ids")).narrow(1, 0, 8)));
  const TensorMap all = ReadWeights(folder).value();
  EXPECT_EQ(all.at("user.ids").numel(), 1500);
  EXPECT_TRUE(Equal(all.at("user"), trained.index_select(0, all.at("user.ids")).narrow(1, 8, 3)));
  const Program alone(SavingIn(folder));
  ASSERT_OK(alone.server->Resume());
  EXPECT_TRUE(Equal(alone.Rows(), trained));
}

TEST(TablesTest, WithNoCheckpointTheFirstWorkerBringsTheRowsAndTakesThemBack) {
  InJob(2, 2, [&](const Cluster& cluster) {
    RunOptions options;
    options.cluster = cluster;
    Program program(options);
    ASSERT_OK(program.tables->table(0).Put(at::arange(5, 6), at::ones({1, 8}) + cluster.rank));
    ASSERT_OK(program.server->Resume());
    ASSERT_OK(program.Step(0, 5));
    const at::Tensor rows = program.Rows();
    EXPECT_EQ(rows[5][0].item<float>(), 1);
    program.server.reset();
    if (cluster.rank == 0) {
      EXPECT_TRUE(Equal(program.Rows(), rows));
    } else {
      EXPECT_THAT(program.tables->table(0).Stats(),
                  FailsWith(Code::kFailedPrecondition, "has left"));
    }
  });
}

TEST(TablesTest, AWorkerFetchesEachIdOnceAndAllItsTablesInOneCall) {
  InJob(2, 2, [&](const Cluster& cluster) {
    std::atomic<int> calls = 0;
    std::atomic<int> ids = 0;
    RunOptions options;
    options.cluster = cluster;
    testing::Interceptor counting;
    counting.call = [&](testing::Line& link, absl::Span<const proto::ShardRequest> requests) {
      for (const proto::ShardRequest& request : requests) {
        calls += request.has_look_up() ? 1 : 0;
        for (const proto::StepRows& rows : request.rows())
          ids += request.has_push() ? 0 : rows.ids_size();
      }
      return link.Call(requests);
    };
    testing::Intercept(options.cluster, counting);
    Program program(options);
    ASSERT_OK(program.server->Resume());
    program.tables->forward(
        {{0, at::arange(100).repeat(3)}, {1, at::arange(50)}, {0, at::arange(20)}});
    EXPECT_EQ(std::pair(calls.exchange(0), ids.exchange(0)), std::pair(2, 150));
    program.tables->Prefetch({{0, at::arange(70)}, {1, at::arange(70)}});
    ASSERT_OK(program.Step(0, 100));
    EXPECT_EQ(std::pair(calls.exchange(0), ids.exchange(0)), std::pair(2, 50 + 140));
    ASSERT_OK(program.Step(10, 70));
    EXPECT_EQ(std::pair(calls.load(), ids.load()), std::pair(0, 0));
  });
}

TEST(TablesTest, AMemoryLimitRefusesTheSameIdsOnAnyNumberOfShards) {
  std::vector<TableOptions> settings = TwoTables();
  for (TableOptions& each : settings) each.max_bytes = 1 << 20;
  std::vector<at::Tensor> results;
  for (const int shards : {1, 3}) {
    InJob(2, shards, [&](const Cluster& cluster) {
      RunOptions options;
      options.cluster = cluster;
      Program program(options, {Adagrad{}}, settings);
      ASSERT_OK(program.server->Resume());
      for (int step = 0; step < 2; ++step)
        ASSERT_OK(program.Step(cluster.rank * 9000L, 50000 - cluster.rank));
      EXPECT_GT(program.tables->table(0).Stats()->refused, 50000);
      if (cluster.rank == 0) results.push_back(program.Rows(50000));
    });
  }
  EXPECT_TRUE(Equal(results[0], results[1]));
}

TEST(TablesTest, WithStalenessEveryPushIsApplied) {
  InJob(3, 2, [&](const Cluster& cluster) {
    RunOptions options;
    options.cluster = cluster;
    options.cluster.staleness = 2;
    options.cluster.sum_over_workers = true;
    Program program(options, {Sgd{}}, {{"item", 2, 0, 0}});
    ASSERT_OK(program.server->Resume());
    for (int step = 0; step < 10; ++step) {
      program.tables->forward({{0, at::arange(50)}})[0].sum().backward();
      ASSERT_OK(program.server->Step(1));
    }
    ASSERT_OK(program.server->Finish());
    EXPECT_TRUE(Equal(program.tables->forward({{0, at::arange(50)}})[0], at::ones({50, 2}) * -30));
  });
}

TEST(TablesTest, AWorkerThatFinishesEarlyEndsWithTheLastRows) {
  const std::string folder = testing::NewFolder();
  std::array<at::Tensor, 2> rows;
  InJob(2, 2, [&](const Cluster& cluster) {
    Program program(SavingIn(folder, cluster));
    ASSERT_OK(program.server->Resume());
    for (int step = 0; step < 1 + 5 * cluster.rank; ++step) ASSERT_OK(program.Step(0, 100));
    program.server.reset();
    EXPECT_EQ(program.tables->table(0).Stats()->steps, 6);
    rows.at(cluster.rank) = program.Rows();
  });
  EXPECT_TRUE(Equal(rows[0], rows[1]));
}

TEST(TablesTest, AJobGoesOnWithoutAWorkerThatFailsAndTakesItBackLate) {
  const std::string folder = testing::NewFolder();
  absl::Notification is_back;
  at::Tensor trained;
  InJob(2, 2, [&](Cluster cluster) {
    cluster.min_workers = 1;
    if (cluster.rank == 1) {
      EXPECT_ANY_THROW({
        Program dying(SavingIn(folder, cluster));
        ASSERT_OK(dying.server->Resume());
        ASSERT_OK(dying.Step(1000, 1100));
        throw std::runtime_error("it has failed");
      });
    }
    Program program(SavingIn(folder, cluster));
    ASSERT_OK(program.server->Resume());
    if (cluster.rank == 1) is_back.Notify();
    while (!is_back.HasBeenNotified()) ASSERT_OK(program.Step(0, 100));
    ASSERT_OK(program.Step(2000 + 50 * cluster.rank, 2100));
    ASSERT_OK(program.server->Finish());
    EXPECT_EQ(program.tables->table(0).Stats()->rows, 300);
    if (cluster.rank == 1) trained = program.Rows();
  });
  const Program served({});
  ASSERT_OK(LoadWeights(folder, *served.tables));
  EXPECT_TRUE(Equal(served.Rows(), trained));
}

TEST(TablesTest, AfterAServerRestartsTheJobGoesBackToItsCheckpoint) {
  std::vector<at::Tensor> results;
  for (const bool restarts : {false, true}) {
    const std::string folder = testing::NewFolder();
    InJob(2, 2, [&](const Cluster& cluster) {
      RunOptions options = testing::Saving({}, folder, /*every_steps=*/0);
      options.cluster = cluster;
      std::atomic<bool> has_forgotten = false;
      testing::Interceptor forgetting;
      forgetting.call = [&](testing::Line& link, absl::Span<const proto::ShardRequest> requests) {
        return requests[0].has_look_up() && has_forgotten.exchange(false)
                   ? absl::NotFoundError("it does not know this job")
                   : link.Call(requests);
      };
      testing::Intercept(options.cluster, forgetting);
      Program program(options);
      ASSERT_OK(program.server->Resume());
      bool is_due = restarts && cluster.rank == 0;
      for (int64_t step = 0; step < 5; step = program.server->progress().steps) {
        has_forgotten = step == 3 && std::exchange(is_due, false);
        ASSERT_OK(program.Step(10 * step + cluster.rank, 20 * step + 50));
        if (step == 1) {
          ASSERT_OK(program.server->SaveCheckpoint());
        }
      }
      if (cluster.rank == 0) results.push_back(program.Rows());
    });
  }
  EXPECT_TRUE(Equal(results.at(0), results.at(1)));
}

TEST(TablesTest, AStopSavesTheRowsAndTheBestOnesOutliveTheirChain) {
  const std::string folder = testing::NewFolder();
  std::array<at::Tensor, 2> best_and_last;
  absl::Notification stopped;
  InJob(2, 2, [&](const Cluster& cluster) {
    RunOptions options = testing::Saving({}, folder, /*every_steps=*/0);
    options.checkpoint->keep = 1;
    options.cluster = cluster;
    Program program(options);
    ASSERT_OK(program.server->Resume());
    for (const int step : {0, 1}) {
      ASSERT_OK(program.Step(0, 100 - 90 * step));
      if (cluster.rank == 0) best_and_last.at(step) = program.Rows();
      if (step == 0) {
        ASSERT_OK(program.server->KeepIfBest(1, true));
      }
    }
    if (cluster.rank == 1) {
      stopped.WaitForNotification();
      return;
    }
    EXPECT_OK(program.server->Stop());
    stopped.Notify();
  });
  const Program served({});
  ASSERT_OK(LoadWeights(folder, *served.tables));
  EXPECT_TRUE(Equal(served.Rows(), best_and_last[1]));
  ASSERT_OK(GoBack(folder, 1));
  ASSERT_OK(LoadWeights(folder, *served.tables));
  EXPECT_TRUE(Equal(served.Rows(), best_and_last[0]));
  EXPECT_THAT(LoadWeights(folder, *EmbeddingTables(std::vector<TableOptions>{{"tag", 2}})),
              FailsWith(Code::kFailedPrecondition, "has no table \"tag\""));
}

TEST(TablesTest, ThreadsReadAJobsTablesAtOnceWhileOthersTrainWithStaleness) {
  InJob(2, 3, [&](const Cluster& cluster) {
    RunOptions options;
    options.cluster = cluster;
    options.cluster.staleness = kAsynchronous;
    Program program(options);
    ASSERT_OK(program.server->Resume());
    for (int step = 0; step < (cluster.rank == 0 ? 1 : 200); ++step)
      ASSERT_OK(program.Step(0, 500));
    testing::InThreads(cluster.rank == 0 ? 3 : 0, [&](int /*thread*/) {
      for (int turn = 0; turn < 50; ++turn) {
        const auto scan = program.tables->table(0).Scan().value();
        RowStore loaded(TwoTables()[0], scan->tables()[0]);
        ASSERT_OK(scan->ForEach([&](const proto::Rows& rows) { return loaded.Load(rows); }));
        ASSERT_EQ(loaded.State().rows(), 500);
      }
    });
  });
}

TEST(TablesTest, AnOptimizerWhoseStateAnotherHasReplacedIsRefused) {
  Program program({});
  ASSERT_OK(program.Step(0, 10));
  auto other = ParameterServer::Create({Adam{}}).value();
  ASSERT_OK(other->RegisterAll(program.tables->named_parameters()));
  for (const bool is_back : {false, true}) {
    std::swap(program.server, other);
    const absl::Status status = program.Step(0, 10);
    EXPECT_EQ(absl::StrContains(status.message(), "another optimizer has stepped it"), is_back)
        << status;
  }
}

TEST(TablesTest, RefusesByNameWhatCannotWork) {
  EXPECT_THAT(Program({}, {Lamb{}}).Step(0, 1), IsInvalid("\"item\": Lamb needs a whole tensor"));
  RunOptions local;
  local.cluster = InProcessCluster(2)[0];
  local.cluster.local_steps = LocalSteps{3};
  EXPECT_THAT(Program(local).server->Resume(),
              IsInvalid("tables cannot be combined with local steps"));
  const std::string folder = testing::NewFolder();
  ASSERT_OK(Program(SavingIn(folder)).Step(0, 10));
  EXPECT_THAT(
      Program(SavingIn(folder), {Adagrad{}}, {{"item", 8, 4}, {"user", 3, 3}}).server->Resume(),
      FailsWith(Code::kFailedPrecondition, "table \"item\": it was saved with"));
  Optimizer sparse;
  sparse.sparse_rows = true;
  testing::TestWorker dense({{"weight", testing::Trainable(at::ones({2, 2}))}}, sparse, {});
  EXPECT_THAT(dense.server->Step(1), IsInvalid("no parameter is known as an embedding"));
}

TEST(TablesTest, ANewOptimizerStartsItsStateAgainAndKeepsTheRows) {
  const std::string folder = testing::NewFolder();
  Program first(SavingIn(folder), {Adam{}});
  ASSERT_OK(first.Step(0, 10));
  first.server.reset();
  RunOptions options;
  options.checkpoint.emplace(CheckpointOptions{folder}).allow_optimizer_change = true;
  Program resumed(options);
  ASSERT_OK(resumed.server->Resume());
  first.server = ParameterServer::Create({Adagrad{}}).value();
  ASSERT_OK(first.server->RegisterAll(first.tables->named_parameters()));
  const at::Tensor before = first.Rows();
  for (Program* each : {&first, &resumed}) ASSERT_OK(each->Step(0, 10));
  EXPECT_TRUE(Equal(first.Rows(), resumed.Rows()));
  EXPECT_NEAR((first.Rows() - before)[0][0].item<float>(), 0.1, 1e-6);
}

TEST(TablesTest, OpensTheSampleOfItsFormat) {
  const std::string folder = testing::NewFolder();
  std::filesystem::copy("tests/samples/checkpoint-version-2-of-tables", folder,
                        std::filesystem::copy_options::recursive);
  Program stored(SavingIn(folder));
  ASSERT_OK(stored.server->Resume());
  Program plain({});
  ASSERT_OK(plain.Step(0, 20));
  ASSERT_OK(plain.Step(15, 22));
  for (Program* each : {&stored, &plain}) ASSERT_OK(each->Step(0, 30));
  EXPECT_TRUE(Equal(stored.Rows(), plain.Rows()));
}

TEST(SparseRowsTest, ReplicasOfAnyTypeOnAnyDeviceGetTheRowsThatAnyHasTouched) {
  testing::Card(0);
  for (const at::ScalarType type : {at::kFloat, at::kDouble, at::kBFloat16}) {
    for (const at::Device device : {at::Device(at::kCPU), testing::Card(1)}) {
      Optimizer optimizer{Sgd{0.5}, /*weight_decay=*/1};
      optimizer.sparse_rows = true;
      const std::vector<at::Tensor> replicas = {
          testing::Trainable(at::ones({4, 2}, type)),
          testing::Trainable(at::ones({4, 2}, type).to(device))};
      const auto server = ParameterServer::Create(optimizer).value();
      ASSERT_OK(server->Register("embedding", replicas));
      at::embedding(replicas[0], at::arange(2), -1, false, /*sparse=*/true).sum().backward();
      replicas[1].mutable_grad() =
          at::arange(4).eq(1).unsqueeze(1).expand({4, 2}).to(type).to(device);
      ASSERT_OK(server->Step(0.25));
      for (const at::Tensor& each : replicas) {
        EXPECT_TRUE(Equal(each.cpu().select(1, 0), testing::Floats({0.5, 0.25, 1, 1})));
        EXPECT_FALSE(each.grad().defined());
      }
    }
  }
}

TEST(SparseRowsTest, AJobSendsLittleMoreThanTheRows) {
  InJob(2, 2, [&](const Cluster& cluster) {
    Optimizer optimizer{Adam{}};
    optimizer.sparse_rows = true;
    testing::TestWorker worker({{"embedding", testing::Trainable(Random({100000, 32}, 1))}},
                               optimizer, {}, cluster);
    ASSERT_OK(worker.server->Resume());
    at::embedding(worker.tensors["embedding"], at::arange(500) * 199 + cluster.rank, -1, false,
                  true)
        .sum()
        .backward();
    ASSERT_OK(worker.server->Step(0.1));
    EXPECT_LT(worker.server->progress().bytes_up, 1.35 * 500 * 32 * 4);
    EXPECT_LT(worker.server->progress().bytes_down, 1.35 * 1000 * 32 * 4);
  });
}

}  // namespace
}  // namespace gradwire
