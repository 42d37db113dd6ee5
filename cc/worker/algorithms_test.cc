// Holds the pipeline to the formulas of docs/compression.md, written here in ATen.

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/client/in_process.h"
#include "cc/codec/codec_spec.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/plan/plan.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::Near;
using testing::Random;

constexpr int kWorkers = 3;
constexpr int kSteps = 12;
constexpr int64_t kSize = 40;
constexpr double kRate = 0.05;

// Each worker's loss is half the squared distance from a point of its own.
at::Tensor Gradient(int rank, const at::Tensor& w) {
  return w.detach() - Random({kSize}, rank + 1);
}

struct Result {
  // Each worker's weights after the last step, and all workers' after finishing.
  std::vector<at::Tensor> own = std::vector<at::Tensor>(kWorkers);
  at::Tensor finished;
};

Result Product(const std::string& spec, const Optimizer& optimizer = {Sgd{}},
               std::optional<LocalSteps> local_steps = {}) {
  std::vector<Cluster> clusters = InProcessCluster(kWorkers);
  Result result;
  std::vector<at::Tensor> finished(kWorkers);
  testing::InThreads(kWorkers, [&](int rank) {
    clusters[rank].local_steps = local_steps;
    testing::TestWorker worker({{"w", testing::Trainable(Random({kSize}, 0))}}, optimizer,
                               testing::Compressing(spec), clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    for (int step = 0; step < kSteps; ++step)
      ASSERT_OK(worker.Step({{"w", Gradient(rank, worker.tensors["w"])}}, kRate));
    result.own[rank] = worker.Values()["w"];
    ASSERT_OK(worker.server->Finish());
    finished[rank] = worker.Values()["w"];
  });
  for (const at::Tensor& each : finished) EXPECT_TRUE(testing::Equal(each, finished[0]));
  result.finished = finished[0];
  return result;
}

void ExpectResult(const Result& actual, const Result& expected) {
  for (int rank = 0; rank < kWorkers; ++rank)
    EXPECT_TRUE(Near(actual.own[rank], expected.own[rank], 1e-5)) << "worker " << rank;
  EXPECT_TRUE(Near(actual.finished, expected.finished, 1e-5));
}

// The codec alone, with the random numbers that a job would give it.
at::Tensor Through(const std::string& codec, const at::Tensor& x, Plan::Stream stream, int step,
                   int rank, double warm_up = 1) {
  at::Tensor out = at::empty({kSize});
  const auto segments = EncodeSegments(*ParseCodec(codec).value(), Reals(x),
                                       {Plan().Key(stream, step, rank, 0), false, warm_up});
  if (segments) CopySegment(segments->at(0), Reals(out));
  return out;
}

std::vector<at::Tensor> ForEachWorker(const at::Tensor& value) {
  return std::vector<at::Tensor>(kWorkers, value);
}

struct Preset {
  const char* name;
  bool up;
  bool memory;
  enum : uint8_t { kExact, kGradient, kModel, kModels } down;
  bool up_feedback = false;
  bool down_feedback = false;
  double participation = 1;
};

// NOLINTNEXTLINE(readability-function-cognitive-complexity): all the formulas, in one place.
Result Papers(const Preset& preset) {
  const double omega = std::min(kSize / 16.0, std::sqrt(kSize) / 4);
  const double alpha = 1 / (2 * (omega + 1));
  const at::Tensor zero = at::zeros({kSize});
  at::Tensor w = Random({kSize}, 0);
  at::Tensor server_h = zero;
  at::Tensor server_e = zero;
  auto own = ForEachWorker(w);
  auto known = ForEachWorker(w);
  auto h = ForEachWorker(zero);
  auto e = ForEachWorker(zero);
  for (int step = 0; step < kSteps; ++step) {
    at::Tensor sum = zero;
    for (int i = 0; i < kWorkers; ++i) {
      if (static_cast<double>(Plan().Key(Plan::Stream::kParticipation, step, i, 0)) * 0x1p-64 >=
          preset.participation)
        continue;
      const at::Tensor x = Gradient(i, own[i]) - h[i] + e[i];
      at::Tensor sent = preset.up ? Through("qsgd:4", x, Plan::Stream::kUplink, step, i) : x;
      if (preset.up_feedback) e[i] = x - (sent = sent / (1 + omega));
      if (preset.memory) h[i] = h[i] + alpha * sent;
      sum = sum + sent;
    }
    const at::Tensor change = -kRate * (server_h + sum / (preset.participation * kWorkers));
    if (preset.memory) server_h = server_h + alpha * sum / kWorkers;
    if (preset.down == Preset::kGradient) {
      at::Tensor sent = Through("qsgd:4", change + server_e, Plan::Stream::kDownlink, step, 0);
      if (preset.down_feedback) server_e = change + server_e - (sent = sent / (1 + omega));
      w = w + sent;
    } else {
      w = w + change;
    }
    own = ForEachWorker(w);
    for (int i = 0; i < kWorkers && preset.down >= Preset::kModel; ++i) {
      const at::Tensor sent = Through("qsgd:4", w - known[i], Plan::Stream::kDownlink, step,
                                      preset.down == Preset::kModels ? i : 0);
      own[i] = known[i] + sent;
      known[i] = known[i] + alpha * sent;
    }
  }
  return {own, w + server_e};
}

TEST(AlgorithmsTest, EachPresetFollowsItsPaper) {
  for (const Preset& preset : std::vector<Preset>{
           {"sgd", false, false, Preset::kExact},
           {"qsgd", true, false, Preset::kExact},
           {"diana", true, true, Preset::kExact},
           {"biqsgd", true, false, Preset::kGradient},
           {"artemis", true, true, Preset::kGradient},
           {"doublesqueeze", true, false, Preset::kGradient, true, true},
           {"dore", true, true, Preset::kGradient, false, true},
           {"mcm", true, true, Preset::kModel},
           {"randmcm", true, true, Preset::kModels},
           {"sgd; participation=0.5", false, false, Preset::kExact, false, false, 0.5},
           {"artemis; participation=0.5", true, true, Preset::kGradient, false, false, 0.5},
           {"randmcm; participation=0.3", true, true, Preset::kModels, false, false, 0.3}}) {
    SCOPED_TRACE(preset.name);
    ExpectResult(Product(absl::StrCat("preset=", preset.name, preset.up ? "; qsgd:4" : "")),
                 Papers(preset));
  }
}

TEST(AlgorithmsTest, DgcCorrectsMomentumAndWarmsUp) {
  at::Tensor w = Random({kSize}, 0);
  auto u = ForEachWorker(at::zeros({kSize}));
  auto v = u;
  for (int step = 0; step < kSteps; ++step) {
    at::Tensor sum = at::zeros({kSize});
    for (int i = 0; i < kWorkers; ++i) {
      u[i] = 0.5 * u[i] + Gradient(i, w);
      v[i] = v[i] + u[i];
      const at::Tensor sent =
          Through("topk:0.05", v[i], Plan::Stream::kUplink, step, i, std::min(step / 4.0, 1.0));
      if (step == 0 || step >= 4) {
        EXPECT_EQ(sent.count_nonzero().item<int>(), step == 0 ? 10 : 2);
      }
      u[i] = u[i] * sent.eq(0);
      v[i] = v[i] * sent.eq(0);
      sum += sent;
    }
    w = w - kRate * sum / kWorkers;
  }
  ExpectResult(Product("preset=dgc,momentum=0.5,warmup=4; topk:0.05"), {ForEachWorker(w), w});
}

// Workers run SGD with momentum, and exchange their changes every so many steps.
Result Changes(const std::string& codec, const LocalSteps& outer) {
  const at::Tensor zero = at::zeros({kSize});
  at::Tensor w = Random({kSize}, 0);
  at::Tensor server_e = zero;
  at::Tensor outer_velocity = zero;
  auto e = ForEachWorker(zero);
  auto velocity = ForEachWorker(zero);
  for (int step = 0; step < kSteps; ++step) {
    for (int i = 0; i < kWorkers; ++i) {
      velocity[i] = 0.5 * velocity[i] + kRate * Gradient(i, w + e[i]);
      e[i] = e[i] - velocity[i];
    }
    if ((step + 1) % outer.steps != 0) continue;
    at::Tensor mean = zero;
    for (int i = 0; i < kWorkers; ++i) {
      const at::Tensor sent = Through(codec, e[i], Plan::Stream::kUplink, step, i);
      e[i] = e[i] - sent;
      mean = mean + sent / kWorkers;
    }
    outer_velocity = outer.outer_momentum * outer_velocity + mean;
    server_e = server_e + outer.outer_rate * (mean + outer.outer_momentum * outer_velocity);
    const at::Tensor sent = Through(codec, server_e, Plan::Stream::kDownlink, step, 0);
    server_e = server_e - sent;
    w = w + sent;
  }
  return {{w + e[0], w + e[1], w + e[2]}, w + server_e + (e[0] + e[1] + e[2]) / kWorkers};
}

TEST(AlgorithmsTest, ABiasedCodecSendsTheChangeWithErrorReset) {
  for (const char* codec : {"topk:0.1", "sign", "threshold:0.2"}) {
    SCOPED_TRACE(codec);
    ExpectResult(Product(codec, {Sgd{0.5}}), Changes(codec, {1, 1, 0}));
  }
}

TEST(AlgorithmsTest, LocalStepsApplyNesterovToTheMeanChange) {
  for (const char* codec : {"exact", "topk:0.2"}) {
    SCOPED_TRACE(codec);
    ExpectResult(Product(codec, {Sgd{0.5}}, LocalSteps{5}), Changes(codec, {5, 0.7, 0.9}));
  }
}

TEST(AlgorithmsTest, AveragingEndsWithTheMeanOfTheWeightsUnderMomentumAndDecay) {
  for (const int from : {0, 5}) {
    at::Tensor w = Random({kSize}, 0);
    at::Tensor velocity = at::zeros({kSize});
    at::Tensor sum = at::zeros({kSize});
    for (int step = 0; step < kSteps; ++step) {
      velocity = 0.9 * velocity +
                 kRate * ((Gradient(0, w) + Gradient(1, w) + Gradient(2, w)) / kWorkers + 0.1 * w);
      w = w - velocity;
      if (step >= from) sum += w;
    }
    ExpectResult(Product(from == 0 ? "average=on" : "average=5", {Sgd{0.9}, /*weight_decay=*/0.1}),
                 {ForEachWorker(w), sum / (kSteps - from)});
  }
}

}  // namespace

}  // namespace gradwire
