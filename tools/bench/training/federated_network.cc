#include "tools/bench/training/federated_network.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include <array>
#include <cmath>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "cc/federated/spec_text.h"
#include "tools/bench/training/federated_data.h"

namespace gradwire::bench {
namespace {

constexpr int kStages = 2;
// What two pools leave of an image.
constexpr int64_t kLastPixels = 9;

// Without them, a norm uses the batch's own.
struct Statistics {
  at::Tensor mean;
  at::Tensor variance;
};
using AllStatistics = std::array<Statistics, kStages>;

std::string Name(int stage, const char* tensor) {
  return absl::StrCat("stage", stage, ".", tensor);
}

at::Tensor Convolve(const TensorMap& weights, int stage, const at::Tensor& x) {
  return at::max_pool2d(
      at::conv2d(x, weights.at(Name(stage, "filters")), {}, /*stride=*/1, /*padding=*/1), 2);
}

at::Tensor Activate(const TensorMap& weights, int stage, const at::Tensor& x,
                    const Statistics& known) {
  return at::batch_norm(x, weights.at(Name(stage, "gamma")), weights.at(Name(stage, "beta")),
                        known.mean, known.variance, /*training=*/!known.mean.defined(),
                        /*momentum=*/0, /*eps=*/1e-5, /*cudnn_enabled=*/false)
      .relu();
}

at::Tensor Scores(const TensorMap& weights, at::Tensor x, double rate, const AllStatistics& known) {
  for (int stage = 0; stage < kStages; ++stage)
    x = Activate(weights, stage, Convolve(weights, stage, x), known[stage]);
  return at::linear(x.flatten(1).div(rate), weights.at("fc.weight"), weights.at("fc.bias"));
}

AllStatistics Calibrate(const TensorMap& weights, at::Tensor x) {
  AllStatistics known;
  for (int stage = 0; stage < kStages; ++stage) {
    x = Convolve(weights, stage, x);
    known[stage] = {x.mean({0, 2, 3}), x.var({0, 2, 3}, /*unbiased=*/false)};
    x = Activate(weights, stage, x, known[stage]);
  }
  return known;
}

}  // namespace

absl::StatusOr<proto::ModelSpec> NetworkSpec(int64_t channels) {
  return ParseModelSpec(absl::Substitute(R"(
      group first $0 scaled
      group second $1 scaled
      group classes $2 labels
      parameter stage0.filters [first, 1, 3, 3]
      parameter stage0.gamma [first]
      parameter stage0.beta [first]
      parameter stage1.filters [second, first, 3, 3]
      parameter stage1.gamma [second]
      parameter stage1.beta [second]
      parameter fc.weight [classes, second*$3]
      parameter fc.bias [classes])",
                                         channels, 2 * channels, kClasses, kLastPixels));
}

TensorMap InitialWeights(int64_t channels, uint64_t seed) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  // As PyTorch's layers start.
  const auto uniform = [&](at::IntArrayRef shape) {
    const at::Tensor values = at::empty(shape);
    const double bound = 1 / std::sqrt(values[0].numel());
    return values.uniform_(-bound, bound, generator);
  };
  TensorMap weights;
  int64_t in = 1;
  for (int stage = 0; stage < kStages; ++stage) {
    const int64_t out = channels << stage;
    weights[Name(stage, "filters")] = uniform({out, in, 3, 3});
    weights[Name(stage, "gamma")] = at::ones({out});
    weights[Name(stage, "beta")] = at::zeros({out});
    in = out;
  }
  weights["fc.weight"] = uniform({kClasses, in * kLastPixels});
  weights["fc.bias"] = at::zeros({kClasses});
  return weights;
}

at::Tensor TrainingScores(const TensorMap& weights, const at::Tensor& pixels, double rate) {
  return Scores(weights, pixels, rate, {});
}

double Accuracy(const TensorMap& weights, const at::Tensor& calibration, const Images& test) {
  constexpr int64_t kBatch = 250;
  const AllStatistics known = Calibrate(weights, calibration);
  const int64_t count = test.labels.size(0);
  int64_t right = 0;
  for (int64_t first = 0; first < count; first += kBatch) {
    const at::Tensor scores =
        Scores(weights, test.pixels.slice(0, first, first + kBatch), 1, known);
    right += scores.argmax(1).eq(test.labels.slice(0, first, first + kBatch)).sum().item<int64_t>();
  }
  return 100.0 * static_cast<double>(right) / static_cast<double>(count);
}

}  // namespace gradwire::bench
