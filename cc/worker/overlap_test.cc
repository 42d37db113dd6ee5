#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/client/in_process.h"
#include "cc/testing/faults.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire::testing {
namespace {

constexpr int kSteps = 6;

// What a program does between its backward pass and its step.
using Meddling = std::function<void(TensorMap& model, int step)>;

void Backward(TensorMap& model, uint64_t seed) {
  Random({4, 300}, seed).mm(model["first"]).tanh().mv(model["last"]).square().mean().backward();
}

// Counts the pieces that the first worker pushes.
TensorMap Train(const std::string& spec, const Meddling& meddle, std::atomic<int>& pieces) {
  const TensorMap start = {{"first", Trainable(Random({300, 300}, 1) / 16)},
                           {"last", Trainable(Random({300}, 2))}};
  std::vector<Cluster> clusters = InProcessCluster(2, 2);
  Interceptor counting;
  counting.call = [&](Line& line, absl::Span<const proto::ShardRequest> requests) {
    for (const proto::ShardRequest& each : requests)
      pieces += each.has_push() ? each.pieces_size() : 0;
    return line.Call(requests);
  };
  Intercept(clusters[0], counting);
  TensorMap weights;
  InThreads(2, [&](int rank) {
    RunOptions options = Compressing(spec);
    options.skip_non_finite = true;
    TestWorker worker(start, {Adam{}}, options, clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    for (int step = 0; step < kSteps; ++step) {
      Backward(worker.tensors, 2 * step + rank);
      meddle(worker.tensors, step);
      ASSERT_OK(worker.server->Step(0.01));
    }
    ASSERT_OK(worker.server->Finish());
    if (rank == 0) weights = worker.Values();
  });
  return weights;
}

TEST(OverlapTest, GivesTheSameBitsWhateverTheProgramDoesToItsGradients) {
  const std::vector<Meddling> meddlings = {
      [](TensorMap& /*model*/, int /*step*/) {},
      [](TensorMap& model, int step) {
        if (step % 3 == 1) Backward(model, 99);
      },
      [](TensorMap& model, int step) {
        if (step == 2) model["first"].grad().data()[299][299].add_(1);
      },
      [](TensorMap& model, int step) {
        if (step == 2) model["last"].mutable_grad() = Random({300}, 7);
      },
      [](TensorMap& model, int step) {
        if (step == 2) model["last"].grad().fill_(NAN);
      },
      [](TensorMap& model, int step) { model["last"].requires_grad_(step != 2); },
  };
  std::atomic<int> pieces = 0;
  for (const std::string spec : {"exact", "int4; send=gradient", "lowrank:2; send=gradient",
                                 "preset=dgc", "preset=artemis; participation=0.5"}) {
    for (size_t i = 0; i < meddlings.size(); ++i) {
      EXPECT_TRUE(AllNear(Train(spec + "; overlap=on", meddlings[i], pieces),
                          Train(spec, meddlings[i], pieces)))
          << spec << ", " << i;
    }
  }
}

TEST(OverlapTest, PushesEachPieceOnceAndHoldsBackWhileGradientsChange) {
  // Step 2 is pushed twice, and steps 3 and 4 only once they are made.
  const std::vector<int> before_step = {0, 6, 9, 12, 15, 21};
  std::atomic<int> pieces = 0;
  const auto meddle = [&](TensorMap& model, int step) {
    const absl::Time deadline = absl::Now() + absl::Seconds(30);
    while (pieces < before_step[step] && absl::Now() < deadline)
      absl::SleepFor(absl::Milliseconds(1));
    EXPECT_GE(pieces, before_step[step]) << step;
    if (step == 2 || step == 3) model["last"].grad().mul_(2);
  };
  Train("overlap=on", meddle, pieces);
  EXPECT_EQ(pieces, 21);
}

}  // namespace
}  // namespace gradwire::testing
