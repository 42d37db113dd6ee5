// Low rank, the pace, delayed exchanges and the last codec, each against its formula.

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/linalg_matrix_rank.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "cc/client/in_process.h"
#include "cc/codec/compression.h"
#include "cc/testing/card.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire::testing {
namespace {

using Program = std::function<void(TestWorker& worker, int rank)>;

std::vector<TensorMap> Train(int workers, const TensorMap& start, const Optimizer& optimizer,
                             const RunOptions& options, const Program& program, int servers = 2) {
  const std::vector<Cluster> clusters = InProcessCluster(workers, servers);
  std::vector<TensorMap> ends(workers);
  InThreads(workers, [&](int rank) {
    Cluster cluster = clusters[rank];
    cluster.local_steps = options.cluster.local_steps;
    TestWorker worker(start, optimizer, options, cluster);
    ASSERT_OK(worker.server->Resume());
    program(worker, rank);
    ASSERT_OK(worker.server->Finish());
    ends[rank] = worker.Values();
  });
  for (const TensorMap& each : ends) EXPECT_TRUE(AllNear(each, ends[0]));
  return ends;
}

TensorMap Zeros(at::IntArrayRef shape) { return {{"w", Trainable(at::zeros(shape))}}; }

TEST(LowRankTest, AMatrixOfThatRankArrivesWholeAfterOneRoundOfEachSide) {
  // The second has a factor of two segments, and the third counts as a matrix of 6 by 45.
  for (const std::vector<int64_t>& shape :
       {std::vector<int64_t>{30, 20}, {40000, 7}, {6, 5, 3, 3}}) {
    for (const char* send : {"change", "gradient"}) {
      const at::Tensor start = at::zeros(shape);
      const at::Tensor gradient =
          Random({shape[0], 2}, 1).mm(Random({2, start.numel() / shape[0]}, 2)).view(shape);
      Train(2, Zeros(shape), {Sgd{}},
            Compressing(absl::StrCat("lowrank:2,values=fp32; send=", send)),
            [&](TestWorker& worker, int rank) {
              for (int step = 0; step < 4; ++step)
                ASSERT_OK(worker.Step({{"w", gradient * (1 + 2 * rank)}}, 0.125));
              // A basis has 8 bits, and what that leaves of the last step is still to be sent.
              EXPECT_TRUE(Near(worker.tensors["w"], -gradient, 1e-2)) << send;
            });
    }
  }
}

TEST(LowRankTest, SendsOneFactorEachWayAndVectorsWhole) {
  const TensorMap start = {{"w", Trainable(at::zeros({300, 200}))},
                           {"b", Trainable(at::zeros({300}))}};
  Train(
      3, start, {Sgd{}}, Compressing("lowrank:4; send=gradient"), [](TestWorker& worker, int rank) {
        for (int step = 0; step < 2; ++step) {
          ASSERT_OK(
              worker.Step({{"w", Random({300, 200}, rank + 3 * step)}, {"b", at::ones({300})}}, 1));
          EXPECT_EQ(at::linalg_matrix_rank(worker.tensors["w"].detach()).item<int64_t>(),
                    4 * (step + 1));
        }
        EXPECT_TRUE(Equal(worker.tensors["b"], at::ones({300}) * -2));
        constexpr double kBytes = 2 * (4 * (300 + 200) + 2 * 300);
        EXPECT_NEAR(worker.server->progress().bytes_up, kBytes, 100);
        EXPECT_NEAR(worker.server->progress().bytes_down, kBytes, 100);
      });
}

TEST(LowRankTest, AGradientOfZerosLeavesTheBasisUsable) {
  const at::Tensor gradient = Random({30, 1}, 1).mm(Random({1, 20}, 2));
  Train(2, Zeros({30, 20}), {Sgd{}}, Compressing("lowrank:3,values=fp32; send=gradient"),
        [&](TestWorker& worker, int /*rank*/) {
          for (const int factor : {0, 0, 0, 1, 0, 0, 0})
            ASSERT_OK(worker.Step({{"w", gradient * factor}}, 1));
          EXPECT_TRUE(Near(worker.tensors["w"], -gradient, 1e-3));
        });
}

TEST(LowRankTest, AWorkerThatFinishedEarlyCanTrainOnWithTheOthers) {
  for (const char* spec :
       {"lowrank:2; send=gradient", "lowrank:2; every=2; fragments=2; delay=1; last=int4"}) {
    const TensorMap start = {{"v", Trainable(at::zeros({20, 20}))},
                             {"w", Trainable(at::zeros({20, 20}))}};
    Train(2, start, {Adam{}}, Compressing(spec), [](TestWorker& worker, int rank) {
      const auto steps = [&](int count) {
        for (int step = 0; step < count; ++step)
          ASSERT_OK(
              worker.Step({{"v", Random({20, 20}, rank)}, {"w", Random({20, 20}, step)}}, 0.01));
      };
      steps(2 + 3 * rank);
      ASSERT_OK(worker.server->Finish());
      steps(6);
    });
  }
}

TEST(PaceTest, MakesTheMeanStepOfNoisyWorkersThatOfDenseTraining) {
  const auto distance = [](const char* spec, double signal) {
    const TensorMap end =
        Train(8, Zeros({4000}), {Adam{}}, Compressing(spec), [&](TestWorker& worker, int rank) {
          for (int step = 0; step < 40; ++step)
            ASSERT_OK(worker.Step({{"w", Random({4000}, 8 * step + rank) + signal}}, 0.01));
        })[0];
    return -end.at("w").mean().item<double>();
  };
  const double dense = distance("", 0.03);
  EXPECT_NEAR(distance("send=change", 0.03) / dense, 1, 0.15);
  EXPECT_NEAR(distance("every=2; delay=1", 0.03) / dense, 1, 0.15);
  EXPECT_LT(distance("send=change; pace=off", 0.03) / dense, 0.45);
  // Workers that agree need none.
  EXPECT_NEAR(distance("send=change", 100) / distance("", 100), 1, 1e-3);
}

TEST(PaceTest, LeavesWeightDecayAndSgdAlone) {
  const at::Tensor moved = at::ones({1000});
  moved[0].zero_();
  const auto end = [&](const Optimizer& optimizer, const char* spec) {
    return Train(4, {{"w", Trainable(at::ones({1000}))}}, optimizer, Compressing(spec),
                 [&](TestWorker& worker, int rank) {
                   for (int step = 0; step < 4; ++step)
                     ASSERT_OK(worker.Step({{"w", Random({1000}, 4 * step + rank) * moved}}, 0.5));
                 })[0]
        .at("w");
  };
  EXPECT_NEAR(end({AdamW{}, 1}, "send=change")[0].item<double>(), 1.0 / 16, 1e-6);
  EXPECT_TRUE(Equal(end({Sgd{0.5}}, "send=change"), end({Sgd{0.5}}, "send=change; pace=off")));
}

TEST(DelayTest, EachFragmentIsMergedAFixedNumberOfStepsAfterItsTurn) {
  const TensorMap start = {{"a", Trainable(at::zeros({2}))}, {"b", Trainable(at::zeros({1}))}};
  // Worker 0 stands still, and worker 1 goes down by 2 a step.
  const std::vector<float> a = {0, 0, 0, 0, -3, -3, -3, -3, -3, -3, -9, -9};
  const std::vector<float> b = {0, 0, 0, 0, 0, 0, 0, -6, -6, -6, -6, -6};
  const TensorMap end = Train(
      2, start, {Sgd{}}, Compressing("every=6; fragments=2; delay=2"),
      [&](TestWorker& worker, int rank) {
        for (size_t step = 0; step < a.size(); ++step) {
          ASSERT_OK(worker.Step({{"a", at::ones({2}) * rank}, {"b", at::ones({1}) * rank}}, 2));
          if (rank > 0) continue;
          EXPECT_EQ(worker.tensors["a"][0].item<float>(), a[step]) << step;
          EXPECT_EQ(worker.tensors["b"][0].item<float>(), b[step]) << step;
        }
      })[0];
  EXPECT_TRUE(AllNear(end, {{"a", Floats({-12, -12})}, {"b", Floats({-12})}}));
}

TEST(DelayTest, AWorkerTrainsOnWhileTheOtherHasYetToSend) {
  absl::Notification is_ahead;
  Train(2, Zeros({3}), {Sgd{}}, Compressing("every=4; delay=3"), [&](TestWorker& worker, int rank) {
    if (rank == 1) {
      ASSERT_TRUE(is_ahead.WaitForNotificationWithTimeout(absl::Seconds(30)));
    }
    for (int step = 1; step <= 8; ++step) {
      ASSERT_OK(worker.Step({{"w", at::ones({3})}}, 1));
      if (rank == 0 && step == 6) is_ahead.Notify();
    }
  });
}

TEST(DelayTest, TheShardsAreReadOnlyOnceAnExchangeIsOver) {
  Train(2, Zeros({1}), {Sgd{}}, Compressing("every=1; delay=1"),
        [](TestWorker& worker, int /*rank*/) {
          for (int step = 1; step <= 20; ++step) {
            ASSERT_OK(worker.Step({{"w", Floats({1})}}, 1));
            EXPECT_EQ(worker.server->Result().value().at("w").item<float>(), -step);
          }
        });
}

TEST(DelayTest, WorkersThatWereStoppedOnEitherSideOfAnExchangeCanMeetOnceTheyResume) {
  const RunOptions options = Saving(Compressing("every=2; delay=2"), NewFolder(), 0);
  const auto until = [](TestWorker& worker, int rank, int end) {
    while (worker.server->progress().steps < end)
      ASSERT_OK(worker.Step({{"w", Floats({2}) * rank}}, 1));
  };
  const std::vector<Cluster> clusters = InProcessCluster(2, 2);
  std::array<absl::Notification, 2> has_stepped;
  InThreads(2, [&](int rank) {
    TestWorker worker(Zeros({1}), {Sgd{}}, options, clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    until(worker, rank, 1 + rank);
    has_stepped[rank].Notify();
    has_stepped[1 - rank].WaitForNotification();
    ASSERT_OK(worker.server->Stop());
  });
  const TensorMap end = Train(2, Zeros({1}), {Sgd{}}, options, [&](TestWorker& worker, int rank) {
    ASSERT_EQ(worker.server->progress().steps, 1 + rank);
    ASSERT_OK(worker.server->AllGather(""));
    until(worker, rank, 4);
    EXPECT_EQ(worker.tensors["w"].item<float>(), rank == 0 ? -2 : -6);
  })[0];
  EXPECT_EQ(end.at("w").item<float>(), -4);
}

TEST(LastTest, HasTheStepsOfAWorkerThatWasLostWhileTheOthersWaited) {
  struct Death {};
  std::vector<Cluster> clusters = InProcessCluster(2, 2);
  InThreads(2, [&](int rank) {
    clusters[rank].min_workers = 1;
    try {
      TestWorker worker(Zeros({1}), {Sgd{}}, Compressing("every=1; last=int8"), clusters[rank]);
      ASSERT_OK(worker.server->Resume());
      for (int step = 0; step < 1 + 3 * rank; ++step)
        ASSERT_OK(worker.Step({{"w", Floats({1})}}, 1));
      if (rank == 1) throw Death();
      ASSERT_OK(worker.server->Finish());
      EXPECT_EQ(worker.tensors["w"].item<float>(), -4);
    } catch (const Death&) {
      return;  // Its server has seen the exception go by.
    }
  });
}

TEST(DecayTest, ShrinksWhatIsNotSent) {
  for (const char* send : {"change", "gradient"}) {
    const TensorMap end = Train(2, Zeros({2}), {Sgd{}},
                                Compressing(absl::StrCat("up=topk:0.5; decay=0.5; send=", send)),
                                [](TestWorker& worker, int /*rank*/) {
                                  ASSERT_OK(worker.Step({{"w", Floats({8, 4})}}, 1));
                                  ASSERT_OK(worker.Step({{"w", Floats({0, 1})}}, 1));
                                })[0];
    EXPECT_TRUE(Equal(end.at("w"), Floats({-8, -3}))) << send;
  }
}

TEST(LastTest, EndsNearTheExactExchangeOnAFractionOfItsBytes) {
  const auto end = [](const char* spec, double bytes) {
    return Train(2, Zeros({70000}), {Sgd{}}, Compressing(spec), [&](TestWorker& worker, int rank) {
      ASSERT_OK(worker.Step({{"w", Random({70000}, rank)}}, 1));
      ASSERT_OK(worker.server->Finish());
      EXPECT_NEAR(worker.server->progress().bytes_up / bytes, 1, 0.03);
      EXPECT_NEAR(worker.server->progress().bytes_down / bytes, 1, 0.03);
    })[0];
  };
  EXPECT_TRUE(AllNear(end("every=2; last=int8", 70000), end("every=2", 280000), 0.03));
}

TEST(SlowLinksTest, RefusesByNameWhatCannotWork) {
  const auto refusal = [](const std::string& spec, const Optimizer& optimizer = {Sgd{}},
                          std::optional<LocalSteps> local_steps = std::nullopt) -> absl::Status {
    RunOptions options;
    const auto compression = Compression::Parse(spec);
    if (!compression.ok()) return compression.status();
    options.compression = *compression;
    options.cluster.local_steps = local_steps;
    const auto server = ParameterServer::Create(optimizer, options);
    if (!server.ok()) return server.status();
    const at::Tensor weight = Trainable(at::zeros({9, 9}));
    weight.mutable_grad() = at::ones({9, 9});
    EXPECT_OK((*server)->Register("w", {weight}));
    return (*server)->Step(1);
  };
  EXPECT_THAT(refusal("lowrank"), IsInvalid("needs a rank"));
  EXPECT_THAT(refusal("lowrank:0"), IsInvalid("from 1 to 1024"));
  EXPECT_THAT(refusal("lowrank:2,values=sign"), IsInvalid("bf16, int8 or int4"));
  EXPECT_THAT(refusal("down=lowrank:2"), IsInvalid("that of its uplink"));
  EXPECT_THAT(refusal("up=lowrank:2; down=qsgd:2; downlink=model"), IsInvalid("model downlink"));
  EXPECT_THAT(refusal("lowrank:2; send=gradient", {Lamb{}}), IsInvalid("LAMB"));
  EXPECT_THAT(refusal("delay=1"), IsInvalid("need local steps"));
  EXPECT_THAT(refusal("every=4; fragments=3"), IsInvalid("do not divide"));
  EXPECT_THAT(refusal("every=4; fragments=2; delay=3"), IsInvalid("longer than the 2"));
  EXPECT_THAT(refusal("alone=1"), IsInvalid("needs local steps"));
  EXPECT_THAT(refusal("auto; int8"), IsInvalid("takes no other"));
  EXPECT_THAT(refusal("auto", {Sgd{}}, LocalSteps{2}), IsInvalid("auto chooses when"));
  EXPECT_THAT(refusal("every=0"), IsInvalid("at least 1"));
  EXPECT_THAT(refusal("every=2", {Sgd{}}, LocalSteps{2}), IsInvalid("Give them once"));
  EXPECT_THAT(refusal("every=2; delay=1; average=on"), IsInvalid("averaging"));
  EXPECT_THAT(refusal("int8; last=int4"), IsInvalid("needs send=change"));
  EXPECT_THAT(refusal("every=2; last=randomk:0.5"), IsInvalid("cannot use randomk"));
  EXPECT_THAT(refusal("topk:0.1; decay=2"), IsInvalid("from 0 to 1"));
}

// Some runs with local steps take their first ones alone, and some have them from the cluster.
RunOptions Varied(const std::string& spec, uint64_t seed) {
  Compression compression = Compression::Parse(spec).value();
  RunOptions options;
  if (compression.every > 0 && seed % 4 == 1) compression.alone = 5;
  if (compression.every > 0 && seed % 3 == 0)
    options.cluster.local_steps = {std::exchange(compression.every, 0)};
  options.compression = compression;
  options.skip_non_finite = true;
  return options;
}

// Every setting meets every other: a run with a NaN resumes to the bit from each of its steps.
TEST(SlowLinksTest, AnyCombinationResumesToTheBit) {
  constexpr int kSteps = 11;
  Card();
  for (uint64_t seed = 0; seed < 60; ++seed) {
    uint64_t draws = 0;
    const auto one_of = [&](const auto& choices) {
      const double unit = std::abs(Random({1}, 100 * seed + ++draws).item<double>()) * 1000;
      return choices[static_cast<size_t>(unit) % choices.size()];
    };
    using Texts = std::vector<std::string>;
    const bool on_gradients = seed % 5 == 0;
    const std::string spec = absl::StrCat(
        one_of(
            Texts{"lowrank:2", "lowrank:3,values=int8", "topk:0.1,values=int2", "int4", "exact"}),
        one_of(Texts{"", "; decay=0.9"}),
        on_gradients ? "; send=gradient"
                     : one_of(Texts{"; send=change", "; every=1; delay=1", "; every=4; delay=4",
                                    "; every=4; fragments=2", "; every=6; fragments=2; delay=2"}) +
                           one_of(Texts{"", "; last=int4"}));
    const RunOptions options = Varied(spec, seed);
    Optimizer optimizer = one_of(std::vector<Optimizer>{{Adam{}}, {AdamW{}, 0.1}, {Sgd{0.5}}});
    if (seed % 2 == 0) optimizer.ema_decay = 0.5;
    const at::TensorOptions kind =
        at::TensorOptions(one_of(std::vector{at::kFloat, at::kFloat, at::kBFloat16}))
            .device(one_of(std::vector<at::Device>{at::kCPU, at::kCPU, Card()}));
    const TensorMap start = {{"large", Trainable(Random({260, 260}, 1).to(kind))},
                             {"small", Trainable(Random({9, 4, 3}, 2).to(kind))},
                             {"vector", Trainable(Random({5}, 3).to(kind))},
                             {"buffer", at::zeros({2})}};
    const int stop = one_of(std::vector{1, 2, 3, 4, 5, 6, 7, 8, 9});
    const int nan_at = one_of(std::vector{0, 1, 2, 3, 5, 7});
    SCOPED_TRACE(absl::StrCat(seed, ": ", spec, ", stops at ", stop));
    const auto until = [&](int end) {
      return [&, end](TestWorker& worker, int rank) {
        const auto progress = worker.server->progress();
        for (int64_t step = progress.steps + progress.skipped_steps; step < end; ++step) {
          worker.tensors["buffer"].add_(rank);
          TensorMap gradients;
          for (const char* name : {"large", "small", "vector"})
            gradients[name] = Random(start.at(name).sizes(), 3 * step + rank) +
                              worker.tensors[name].detach().cpu();
          if (step == nan_at && rank == 1) gradients["small"][0].fill_(NAN);
          ASSERT_OK(worker.Step(gradients, 0.05));
        }
      };
    };
    const TensorMap whole = Train(3, start, optimizer, options, until(kSteps))[0];
    const RunOptions saving = Saving(options, NewFolder(), 0);
    Train(3, start, optimizer, saving, until(stop));
    EXPECT_TRUE(
        AllNear(Train(3, start, optimizer, saving, until(kSteps), /*servers=*/3)[0], whole));
  }
}

TEST(SlowLinksTest, ACheckpointInTheMidstOfAnExchangeResumesWithOtherWorkersAndLosesNothing) {
  const std::string folder = NewFolder();
  const RunOptions options =
      Saving(Compressing("lowrank:1,values=fp32; every=4; delay=3"), folder, 0);
  const TensorMap end = Train(2, Zeros({9, 9}), {Sgd{}}, options, [](TestWorker& worker, int rank) {
    for (int step = 0; step < 5; ++step) ASSERT_OK(worker.Step({{"w", Random({9, 9}, rank)}}, 1));
  })[0];
  EXPECT_TRUE(Near(end.at("w"), (Random({9, 9}, 0) + Random({9, 9}, 1)) * -2.5, 1e-3));
  const TestWorker alone(Zeros({9, 9}), {Sgd{}}, Saving({}, folder, 0));
  ASSERT_OK(alone.server->Resume());
  EXPECT_TRUE(AllNear(alone.Values(), end, 1e-5));
}

// Five steps of it made tests/samples/checkpoint-version-2-of-delays.
TensorMap TrainSample(const std::string& folder, int end) {
  return Train(
      2, Zeros({9, 9}), {Adam{}}, Saving(Compressing("lowrank:2; every=4; delay=2"), folder, 0),
      [&](TestWorker& worker, int rank) {
        for (int64_t step = worker.server->progress().steps; step < end; ++step)
          ASSERT_OK(worker.Step({{"w", (Random({9, 9}, 2 * step + rank) * 8).round()}}, 0.125));
      })[0];
}

TEST(SlowLinksTest, TheStoredSampleOfAnExchangeUnderWayResumes) {
  const std::string folder = NewFolder();
  std::filesystem::copy("tests/samples/checkpoint-version-2-of-delays", folder,
                        std::filesystem::copy_options::recursive);
  EXPECT_TRUE(AllNear(TrainSample(folder, 11), TrainSample(NewFolder(), 11)));
}

}  // namespace
}  // namespace gradwire::testing
