// Every way to exchange trains a network on the digits, at its defaults.

#include <gtest/gtest.h>

#include <cstdint>
#include <iostream>

#include "cc/codec/compression.h"
#include "tools/bench/training/images.h"
#include "tools/bench/training/training.h"

namespace gradwire::bench {
namespace {

constexpr int kWorkers = 10;
constexpr double kAllowedLoss = 0.03;

Outcome TrainWith(const RunOptions& options) {
  static const ImageSet& digits = *new ImageSet(ReadImageSet("java/examples/digits").value());
  return TrainInProcess({/*epochs=*/30, /*batch=*/100, {Adam{}}, /*rate=*/0.01, options},
                        PerceptronOn(digits, {64}), kWorkers)
      .value();
}

const Outcome& Dense() {
  static const Outcome& dense = *new Outcome(TrainWith({}));
  return dense;
}

uint64_t Bytes(const Outcome& outcome) {
  return outcome.progress.bytes_up + outcome.progress.bytes_down;
}

void ExpectNearDense(const Outcome& outcome) {
  std::cout << "accuracy " << outcome.accuracy << " against " << Dense().accuracy << ", bytes "
            << Bytes(outcome) << " against " << Bytes(Dense()) << '\n';
  EXPECT_GT(Dense().accuracy, 0.95);
  EXPECT_GE(outcome.accuracy, Dense().accuracy - kAllowedLoss);
}

class CompressedDigitsTest : public ::testing::TestWithParam<const char*> {};

TEST_P(CompressedDigitsTest, EndsNearDenseAccuracy) {
  RunOptions options;
  options.compression = Compression::Parse(GetParam()).value();
  ExpectNearDense(TrainWith(options));
}

INSTANTIATE_TEST_SUITE_P(
    All, CompressedDigitsTest,
    ::testing::Values("preset=sgd", "preset=qsgd", "preset=diana", "preset=biqsgd",
                      "preset=artemis", "preset=doublesqueeze", "preset=dore", "preset=mcm",
                      "preset=randmcm", "preset=dgc", "participation=0.5",
                      "preset=artemis; participation=0.5", "average=on", "sign", "lowrank:4",
                      "lowrank:4; send=gradient", "lowrank:8; every=4; delay=4; last=int4",
                      "topk:0.1,values=int2; decay=0.95; every=4; fragments=2"));

TEST(DigitsTest, StaleGradientsEndNearSynchronousAccuracy) {
  for (const int64_t staleness : {int64_t{2}, Cluster::kNoBound}) {
    RunOptions options;
    options.cluster.staleness = staleness;
    ExpectNearDense(TrainWith(options));
  }
}

TEST(DigitsTest, LocalStepsEndNearSynchronousAccuracyOnFewerBytes) {
  RunOptions options;
  options.cluster.local_steps = LocalSteps{20};
  const Outcome outcome = TrainWith(options);
  ExpectNearDense(outcome);
  EXPECT_LE(15 * Bytes(outcome), Bytes(Dense()));
}

}  // namespace

}  // namespace gradwire::bench
