// What holds for every way to exchange: repeatable bits, all or nothing, exact resume.

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/client/in_process.h"
#include "cc/codec/codecs.h"
#include "cc/testing/fake_devices.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::AllNear;
using testing::Compressing;
using testing::InThreads;
using testing::IsInvalid;
using testing::Random;
using testing::Saving;
using testing::TestWorker;
using testing::Trainable;

// A tensor of each kind, and one of several segments.
TensorMap Model(uint64_t seed = 0) {
  return {{"big", Trainable(Random({700, 200}, seed))},
          {"bias", Trainable(Random({7}, seed))},
          {"double", Trainable(Random({9}, seed).to(at::kDouble))},
          {"empty", Trainable(Random({0}, seed))},
          {"half", Trainable(Random({33}, seed).to(at::kHalf))},
          {"transposed", Random({3, 5}, seed).t().requires_grad_()},
          {"mean", Random({4}, seed)},
          {"count", at::full({}, static_cast<int64_t>(seed), at::kLong)}};
}

// Gradients that depend on the weights, so that a wrong weight has consequences.
TensorMap Backward(const TestWorker& worker, int rank, int64_t step) {
  TensorMap gradients;
  for (const auto& [name, tensor] : worker.tensors) {
    if (tensor.requires_grad())
      gradients[name] = tensor.detach().cpu() - Random(tensor.sizes(), 100 * step + rank + 1);
  }
  worker.tensors.at("mean").mul_(0.5).add_(rank + step);
  return gradients;
}

void TrainTo(TestWorker& worker, int rank, int64_t steps) {
  for (int64_t step = worker.server->progress().steps; step < steps; ++step)
    ASSERT_OK(worker.Step(Backward(worker, rank, step), 0.01));
}

// Runs a job whose workers start from different weights, and returns what all end with.
TensorMap RunJob(const RunOptions& options, const std::vector<Cluster>& clusters,
                 absl::FunctionRef<void(TestWorker&, int rank)> program) {
  std::vector<TensorMap> ends(clusters.size());
  InThreads(static_cast<int>(clusters.size()), [&](int rank) {
    TestWorker worker(Model(rank), {Adam{}}, options, clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    program(worker, rank);
    ASSERT_OK(worker.server->Finish());
    ends[rank] = worker.Values();
  });
  for (const TensorMap& each : ends) EXPECT_TRUE(AllNear(each, ends[0]));
  return ends[0];
}

TensorMap RunTo(int steps, const RunOptions& options, const std::vector<Cluster>& clusters) {
  return RunJob(options, clusters,
                [&](TestWorker& worker, int rank) { TrainTo(worker, rank, steps); });
}

class EverySpecTest : public ::testing::TestWithParam<const char*> {};

TEST_P(EverySpecTest, GivesTheSameBitsWithAnyNumberOfShards) {
  RunOptions options = Compressing(GetParam());
  options.clip_global_norm = 50;
  EXPECT_TRUE(AllNear(RunTo(4, options, InProcessCluster(3, 1)),
                      RunTo(4, options, InProcessCluster(3, 4))));
}

TEST_P(EverySpecTest, ResumesToTheSameBitsAndBytes) {
  for (const int workers : {1, 3}) {
    const auto clusters = [&](int shards) {
      return workers == 1 ? std::vector<Cluster>(1) : InProcessCluster(workers, shards);
    };
    const RunOptions options = Compressing(GetParam());
    std::vector<uint64_t> bytes;
    const auto train = [&](TestWorker& worker, int rank) {
      TrainTo(worker, rank, 7);
      if (rank == 0)
        bytes.push_back(worker.server->progress().bytes_up + worker.server->progress().bytes_down);
    };
    const TensorMap unbroken = RunJob(options, clusters(2), train);
    const std::string folder = testing::NewFolder();
    RunTo(3, Saving(options, folder), clusters(2));
    const TensorMap resumed =
        RunJob(Saving(options, folder), clusters(3), [&](TestWorker& worker, int rank) {
          EXPECT_EQ(worker.server->progress().steps, 3);
          train(worker, rank);
        });
    EXPECT_TRUE(AllNear(resumed, unbroken)) << workers << " workers";
    EXPECT_EQ(bytes[0], bytes[1]);
  }
}

TEST_P(EverySpecTest, ACheckpointLoadsWithAnotherNumberOfWorkersOrNoCompression) {
  const RunOptions options = Compressing(GetParam());
  // Training goes on from the latest weights, and not from their average.
  RunOptions latest = options;
  if (latest.compression) latest.compression->average_from.reset();
  const TensorMap before = RunTo(3, latest, InProcessCluster(3, 2));
  for (const int workers : {1, 2}) {
    const std::string folder = testing::NewFolder();
    RunTo(3, Saving(options, folder), InProcessCluster(3, 2));
    RunJob(Saving(workers == 1 ? RunOptions() : options, folder),
           workers == 1 ? std::vector<Cluster>(1) : InProcessCluster(workers),
           [&](TestWorker& worker, int rank) {
             EXPECT_EQ(worker.server->progress().steps, 3);
             EXPECT_TRUE(AllNear(worker.Values(), before, 1e-6));
             TrainTo(worker, rank, 5);
           });
  }
}

INSTANTIATE_TEST_SUITE_P(All, EverySpecTest,
                         ::testing::Values("exact", "topk:0.05,values=bf16",
                                           "topk:0.05; send=gradient", "randomk:0.3", "int8",
                                           "preset=artemis; participation=0.6",
                                           "preset=doublesqueeze", "preset=mcm", "preset=randmcm",
                                           "preset=dgc,warmup=5", "qsgd:8; send=change; average=2",
                                           "sign; [*bias]=exact; down[size<20]=fp16"));

TEST(ExchangeTest, ARefusedStepLeavesResidualsAndMemoriesAsTheyWere) {
  // Codecs that draw nothing, since a new attempt draws new numbers.
  for (const char* spec : {"exact", "topk:0.1", "sign; send=gradient", "preset=dgc,warmup=0",
                           "preset=mcm; randomk:1"}) {
    SCOPED_TRACE(spec);
    const TensorMap interrupted =
        RunJob(Compressing(spec), InProcessCluster(3, 2), [](TestWorker& worker, int rank) {
          TrainTo(worker, rank, 2);
          const TensorMap before = worker.Values();
          TensorMap gradients = Backward(worker, rank, 50);
          if (rank == 1) gradients["half"][32] = std::numeric_limits<float>::quiet_NaN();
          EXPECT_THAT(worker.Step(gradients, 0.01),
                      IsInvalid("\"half\": its gradient holds a NaN or an infinity on worker 1"));
          EXPECT_TRUE(AllNear(worker.Values(), before));
          TrainTo(worker, rank, 4);
        });
    EXPECT_TRUE(AllNear(interrupted, RunTo(4, Compressing(spec), InProcessCluster(3, 2))));
  }
}

TEST(ExchangeTest, TheStoredCheckpointsOfJobsResumeExactly) {
  for (const auto& [name, spec] :
       {std::pair("gradients", "preset=dore; average=1"), std::pair("changes", "topk:0.2")}) {
    const auto run = [](const RunOptions& options, int64_t first, int64_t last) {
      const std::vector<Cluster> clusters = InProcessCluster(2);
      TensorMap end;
      InThreads(2, [&](int rank) {
        TestWorker worker({{"w", Trainable(at::zeros({20}))}}, {Adam{}}, options, clusters[rank]);
        ASSERT_OK(worker.server->Resume());
        ASSERT_EQ(worker.server->progress().steps, first);
        for (int64_t step = first; step < last; ++step)
          ASSERT_OK(
              worker.Step({{"w", at::arange(20).mul(3 + rank + step).remainder(11).sub(5)}}, 0.1));
        ASSERT_OK(worker.server->Finish());
        if (rank == 0) end = worker.Values();
      });
      return end;
    };
    const std::string folder = testing::NewFolder();
    std::filesystem::copy(absl::StrCat("tests/samples/checkpoint-version-1-of-", name), folder,
                          std::filesystem::copy_options::recursive);
    // Those runs had no pace.
    EXPECT_TRUE(AllNear(run(Saving(Compressing(spec), folder), 3, 6),
                        run(Compressing(absl::StrCat(spec, "; pace=off")), 0, 6)))
        << name;
  }
}

TEST(ExchangeTest, TheFusedPassGivesWhatTheWholePipelineGives) {
  for (const Optimizer& plain : {Optimizer{Sgd{0.9}},
                                 {Nag{0.9}},
                                 {Adam{}},
                                 {AdamW{}},
                                 {Adagrad{}},
                                 {RmsProp{}},
                                 {Adadelta{}}}) {
    for (const char* spec : {"exact", "send=change"}) {
      Optimizer optimizer = plain;
      optimizer.weight_decay = 0.01;
      optimizer.rescale = 0.5;
      optimizer.clip = 0.7;
      TestWorker fused(Model(), optimizer, {});
      TestWorker unfused(Model(), optimizer, Compressing(spec));
      TrainTo(fused, 0, 4);
      TrainTo(unfused, 0, 4);
      // A change is found by subtracting, which rounds.
      EXPECT_TRUE(AllNear(unfused.Values(), fused.Values(), spec[0] == 's' ? 1e-6 : 0))
          << spec << ", algorithm " << optimizer.algorithm.index();
    }
  }
}

TEST(ExchangeTest, WorkersEqualOneWorkerOnTheWholeBatch) {
  for (const bool sum : {false, true}) {
    const TensorMap start = {{"w", Trainable(Random({200000}, 0))},
                             {"b", Trainable(Random({3}, 0))}};
    const auto gradients = [&](int first, int count, int step) {
      TensorMap result;
      for (const auto& [name, weight] : start) {
        result[name] = at::zeros_like(weight);
        for (int rank = first; rank < first + count; ++rank)
          result[name] += Random(weight.sizes(), 10 * step + rank) / (sum ? 1 : count);
      }
      return result;
    };
    const RunOptions options{/*clip_global_norm=*/3};
    TestWorker whole(start, {Sgd{0.9}}, options);
    for (int step = 0; step < 3; ++step) ASSERT_OK(whole.Step(gradients(0, 4, step), 1));
    std::vector<Cluster> clusters = InProcessCluster(4, 3);
    InThreads(4, [&](int rank) {
      clusters[rank].sum_over_workers = sum;
      TestWorker worker(start, {Sgd{0.9}}, options, clusters[rank]);
      ASSERT_OK(worker.server->Resume());
      for (int step = 0; step < 3; ++step) ASSERT_OK(worker.Step(gradients(rank, 1, step), 1));
      EXPECT_TRUE(AllNear(worker.Values(), whole.Values(), 1e-6));
      EXPECT_NEAR(worker.server->progress().gradient_norm.value_or(0),
                  whole.server->progress().gradient_norm.value_or(-1), 1e-3);
    });
  }
}

TEST(ExchangeTest, WorkersStartFromTheFirstAndAverageTheirBuffers) {
  RunJob({}, InProcessCluster(3, 2), [](TestWorker& worker, int rank) {
    EXPECT_TRUE(AllNear(worker.Values(), Model(0)));
    TrainTo(worker, rank, 1);
    EXPECT_TRUE(testing::Near(worker.tensors["mean"], Model(0)["mean"] * 0.5 + 1, 1e-6));
  });
}

TEST(ExchangeTest, ReplicasOnOtherDevicesAreSummedAndUpdated) {
  for (const char* spec : {"topk:0.2", "preset=mcm"}) {
    const at::Tensor start = Random({50}, 0);
    TestWorker host({{"w", Trainable(start)}}, {Sgd{0.9}}, Compressing(spec));
    const auto server = ParameterServer::Create({Sgd{0.9}}, Compressing(spec)).value();
    const std::vector<at::Tensor> replicas = {Trainable(start.to(testing::FakeDevice(0))),
                                              Trainable(start.to(testing::FakeDevice(1)))};
    ASSERT_OK(server->Register("w", replicas));
    for (int step = 0; step < 3; ++step) {
      for (const at::Tensor& each : replicas)
        each.mutable_grad() = Random({50}, step + 1).to(each.device());
      ASSERT_OK(server->Step(0.1));
      ASSERT_OK(host.Step({{"w", 2 * Random({50}, step + 1)}}, 0.1));
    }
    for (const at::Tensor& each : replicas) {
      EXPECT_TRUE(testing::Near(each, host.tensors["w"], 1e-5)) << spec;
      EXPECT_TRUE(testing::AllZero(each.grad()));
    }
  }
}

TEST(ExchangeTest, CountsTheBytesOfEachDirectionAndRule) {
  const auto after_a_step = [](const char* spec) {
    TestWorker worker(
        {{"a.weight", Trainable(Random({100000}, 0))}, {"a.bias", Trainable(Random({20000}, 0))}},
        {Sgd{}}, Compressing(spec));
    EXPECT_OK(worker.Step({{"a.weight", Random({100000}, 1)}, {"a.bias", Random({20000}, 1)}}, 1));
    EXPECT_EQ(worker.server->progress().dense_bytes, 480000);
    return std::array{static_cast<double>(worker.server->progress().bytes_up),
                      static_cast<double>(worker.server->progress().bytes_down)};
  };
  // Each of the three segments has a few bytes of framing.
  const auto are = [](double up, double down) {
    return ::testing::ElementsAre(::testing::DoubleNear(up + 40, 40),
                                  ::testing::DoubleNear(down + 40, 40));
  };
  EXPECT_THAT(after_a_step("exact"), are(480000, 480000));
  EXPECT_THAT(after_a_step("up=sign; down=bf16"), are(15000, 240000));
  EXPECT_THAT(after_a_step("fp16; up[*BIAS]=exact; down[size>50000]=sign"), are(280000, 52500));
}

TEST(ExchangeTest, ACodecOfTheProgramsOwnIsRefused) {
  struct Impostor : Codec {
    std::string Spec() const override { return "int8"; }
    Loss loss() const override { return Loss::kSlight; }
    void Encode(Encoding& /*encoding*/) const override {}
  };
  Compression compression = Compression::Parse("fp16; up[*bias]=exact").value();
  QsgdOptions never_up;
  never_up.uniforms = [](absl::Span<float> out) { absl::c_fill(out, 0); };
  for (const CodecPtr& codec : {CodecPtr(std::make_shared<Impostor>()), Qsgd(never_up).value()}) {
    compression.up.rules[0].codec = codec;
    RunOptions options;
    options.compression = compression;
    EXPECT_THAT(ParameterServer::Create({Sgd{}}, options), IsInvalid("of the program's own"));
  }
}

TEST(ExchangeTest, RefusesSettingsThatDoNotGoTogether) {
  const auto create = [](const char* spec, int64_t staleness,
                         std::optional<LocalSteps> local_steps = {}) {
    RunOptions options = Compressing(spec);
    options.cluster.staleness = staleness;
    options.cluster.local_steps = local_steps;
    return ParameterServer::Create({Sgd{}}, options).status();
  };
  EXPECT_OK(create("up=topk:0.1", 2));
  EXPECT_THAT(create("preset=diana", 1),
              IsInvalid("staleness above 0 cannot be combined with a memory"));
  EXPECT_THAT(create("topk:0.1", Cluster::kNoBound), IsInvalid("a compressed downlink"));
  EXPECT_THAT(create("up=sign; send=change", 1), IsInvalid("send=change"));
  EXPECT_THAT(create("exact", 1, LocalSteps{2}), IsInvalid("local steps"));
  EXPECT_THAT(create("participation=0.5", 1), IsInvalid("participation"));
  EXPECT_THAT(create("average=on", 1), IsInvalid("averaging"));
  EXPECT_THAT(create("preset=mcm", 0, LocalSteps{2}),
              IsInvalid("cannot be combined with local steps"));
  EXPECT_THAT(create("exact", 0, LocalSteps{0}), IsInvalid("at least 1"));
  EXPECT_THAT(create("exact", -2), IsInvalid("at least 0"));
}

}  // namespace

}  // namespace gradwire
