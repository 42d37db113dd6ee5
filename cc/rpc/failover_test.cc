// Jobs with two copies over real sockets, in combinations of all that a shard can hold.

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <c10/core/GradMode.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/plan/view.h"
#include "cc/rpc/address.h"
#include "cc/rpc/grpc_network.h"
#include "cc/rpc/grpc_server.h"
#include "cc/rpc/metrics.h"
#include "cc/server/server.h"
#include "cc/table/embedding_tables.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::AllNear;
using ::testing::HasSubstr;
using testing::Random;

constexpr const char* kLoopback = "127.0.0.1";
constexpr int kSteps = 9;

std::string At(int port) { return Address{kLoopback, port}.ToString(); }

std::unique_ptr<GrpcServer> Serve(int port = 0, bool witness = false) {
  ServeOptions options{{kLoopback, port}};
  options.witness = witness;
  return GrpcServer::Start(options).value();
}

struct Settings {
  explicit Settings(uint32_t seed) {
    std::mt19937 random(seed);
    const std::vector<std::string> specs = {"",
                                            "topk:0.1",
                                            "preset=dore",
                                            "preset=dgc",
                                            "lowrank:2; send=gradient",
                                            "overlap=on",
                                            "int8; every=2",
                                            "lowrank:2; every=2; delay=1"};
    spec = specs[seed % specs.size()];
    options = testing::Compressing(spec);
    has_tables = spec.find("every") == std::string::npos && random() % 3 > 0;
    const uint32_t kind = seed % specs.size() < 2 ? (seed / specs.size() + seed) % 4 : 0;
    optimizer = std::vector<Optimizer>{{Adam{}}, {Adam{}}, {Muon{}}, {Lamb{}}}[kind];
    if (spec == "preset=dgc") optimizer = {Sgd{0.9}};
    if (kind == 1) optimizer.moment_bits = 8;
    has_tables &= kind == 0;
    if (!has_tables && random() % 2 == 0) optimizer.ema_decay = 0.9;
    if (random() % 2 == 0) options.clip_global_norm = 1;
  }

  std::string spec;
  RunOptions options;
  Optimizer optimizer;
  bool has_tables = false;
};

// A matrix of several parts, a buffer, and perhaps tables that admit and evict.
class Program {
 public:
  Program(const Settings& settings, const Cluster& cluster)
      : rank_(cluster.rank),
        worker_({{"w", Random({400, 500}, 1).requires_grad_()},
                 {"v", Random({30, 20}, 2).requires_grad_()},
                 {"mean", Random({5}, 3)}},
                settings.optimizer, settings.options, cluster) {
    if (settings.has_tables) {
      tables_.emplace(std::vector<TableOptions>{
          {"item", 8, 3}, {"user", 3, 3, 0.05, /*admit_after=*/2, /*evict_after=*/3}});
      EXPECT_OK(server().RegisterAll((*tables_)->named_parameters()));
    }
    EXPECT_OK(server().Resume());
  }

  ParameterServer& server() const { return *worker_.server; }

  absl::Status Step() {
    const int64_t step = server().progress().steps;
    if (tables_) {
      const at::Tensor ids = at::arange(100 * step + 50 * rank_, 100 * step + 400);
      ((*tables_)->Concatenated({{0, ids}, {1, ids}}) - 1).square().sum().backward();
    }
    for (const char* name : {"w", "v"}) {
      const at::Tensor& weight = worker_.tensors.at(name);
      (weight - Random(weight.sizes(), 10 * step + rank_)).square().sum().backward();
    }
    worker_.tensors.at("mean").add_(rank_ + 1);
    return server().Step(0.01);
  }

  TensorMap Finish() {
    EXPECT_OK(server().Finish());
    TensorMap values = worker_.Values();
    const c10::NoGradGuard no_grad;
    if (tables_)
      values["rows"] = (*tables_)->Concatenated({{0, at::arange(1500)}, {1, at::arange(1500)}});
    return values;
  }

 private:
  const int64_t rank_;
  // First, since it must outlast the server.
  std::optional<EmbeddingTables> tables_;
  testing::TestWorker worker_;
};

class FailoverTest : public ::testing::Test {
 protected:
  Cluster ClusterOf(int rank, int workers, int copies) const {
    Cluster cluster{rank, workers, rank};
    for (const int port : ports_) cluster.servers.push_back(At(port));
    if (ports_.empty()) cluster.address = At(first_port_);
    cluster.copies = copies;
    cluster.store = At(witness_->port());
    UseGrpc(cluster);
    return cluster;
  }

  // Waits until the job has lost so many processes, and has two copies among so many holders.
  void AwaitRepair(uint64_t losses, int holders) const {
    for (const absl::Time end = absl::Now() + absl::Minutes(2);;
         absl::SleepFor(absl::Milliseconds(5))) {
      const proto::View view = witness_->server()->witness.Newest();
      int holding = 0;
      for (const Host& each : view.hosts()) holding += HoldsAny(view, each.id()) ? 1 : 0;
      if (view.losses() == losses && LeastCopies(view) == 2 && holding == holders) return;
      ASSERT_LT(absl::Now(), end) << view.DebugString();
    }
  }

  // Worker 0 calls `before` with the number of each step.
  std::vector<TensorMap> Train(const Settings& settings, int copies,
                               absl::FunctionRef<void(int)> before) {
    std::vector<TensorMap> results(2);
    testing::InThreads(2, [&](int rank) {
      Program program(settings, ClusterOf(rank, 2, copies));
      for (int step = 0; step < kSteps; ++step) {
        if (rank == 0) before(step);
        ASSERT_OK(program.Step());
      }
      results[rank] = program.Finish();
    });
    return results;
  }

  const std::unique_ptr<GrpcServer> witness_ = Serve(0, /*witness=*/true);
  const int first_port_ = BoundSocket::At({kLoopback, 0})->port();
  std::vector<int> ports_;
};

TEST_F(FailoverTest, ARunWhoseServersAreAllReplacedInTurnChangesNoBit) {
  std::vector<std::unique_ptr<GrpcServer>> servers(2);
  for (auto& each : servers) ports_.push_back((each = Serve())->port());
  for (uint32_t seed = 0; seed < 18; ++seed) {
    const Settings settings(seed);
    SCOPED_TRACE(absl::StrCat("seed ", seed, ": ", settings.spec));
    const std::vector<TensorMap> calm = Train(settings, /*copies=*/1, [](int /*step*/) {});
    const std::vector<TensorMap> stormy = Train(settings, /*copies=*/2, [&](int step) {
      if (step == 4 || step == 7) AwaitRepair(step / 3, /*holders=*/2);
      if (step != 2 && step != 5) return;
      servers[step / 3].reset();
      servers[step / 3] = Serve(ports_[step / 3]);
    });
    for (int rank = 0; rank < 2; ++rank) EXPECT_TRUE(AllNear(stormy[rank], calm[rank]));
  }
  EXPECT_THAT(MetricsText(witness_->server()->Describe()), HasSubstr("gradwire_losses_total 2\n"));
}

TEST_F(FailoverTest, WorkersThatStopHandTheirTablesOver) {
  Settings settings(0);
  settings.has_tables = true;
  settings.optimizer = {Adam{}};
  const auto train = [&](int copies) {
    TensorMap result;
    testing::InThreads(3, [&](int rank) {
      Program program(settings, ClusterOf(rank, 3, copies));
      for (int step = 0; step < 3 * (rank + 1); ++step) ASSERT_OK(program.Step());
      if (rank < 2 && copies == 2) {
        ASSERT_OK(program.server().Stop());
      } else if (TensorMap own = program.Finish(); rank == 2) {
        result = std::move(own);
      }
    });
    return result;
  };
  // To stop is then no different from running out of data.
  EXPECT_TRUE(AllNear(train(2), train(1)));
  EXPECT_EQ(witness_->server()->witness.Newest().losses(), 0);
}

TEST_F(FailoverTest, WorkerZeroIsKnownToShareItsMachineThoughItIsGivenByName) {
  testing::InThreads(2, [&](int rank) {
    Cluster cluster = ClusterOf(rank, 2, /*copies=*/2);
    cluster.address = absl::StrCat("localhost:", first_port_);
    EXPECT_OK(Program(Settings(0), cluster).Step());
  });
  const proto::View view = witness_->server()->witness.Newest();
  ASSERT_EQ(view.hosts_size(), 2);
  EXPECT_EQ(Address::Parse(view.hosts(0).address())->host,
            Address::Parse(view.hosts(1).address())->host);
}

TEST_F(FailoverTest, SettingsThatCannotWorkAreRefusedByName) {
  const auto error = [&](const std::function<void(Cluster&)>& change) {
    RunOptions options;
    options.cluster = ClusterOf(0, 2, /*copies=*/2);
    change(options.cluster);
    const auto server = ParameterServer::Create({}, options);
    return std::string((server.ok() ? (*server)->Resume() : server.status()).message());
  };
  const std::unique_ptr<GrpcServer> plain = Serve();
  EXPECT_THAT(error([](Cluster& each) { each.copies = 3; }), HasSubstr("1 or 2 copies"));
  EXPECT_THAT(error([](Cluster& each) { each.store = ""; }), HasSubstr("GRADWIRE_STORE"));
  EXPECT_THAT(error([](Cluster& each) { each.store = "etcd://nowhere"; }),
              HasSubstr("etcd://HOST:PORT"));
  EXPECT_THAT(error([](Cluster& each) { each.servers = {At(1)}; }),
              HasSubstr("at least two dedicated"));
  EXPECT_THAT(error([&](Cluster& each) { each.store = At(plain->port()); }),
              HasSubstr("it is no witness"));
  EXPECT_THAT(error([&](Cluster& each) { each.store = "etcd://" + At(plain->port()); }),
              HasSubstr("is not etcd"));
}

}  // namespace
}  // namespace gradwire
