#include "tools/bench/training/tasks.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/randperm.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <cmath>
#include <cstddef>
#include <fstream>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"

namespace gradwire::bench {
namespace {

using Shapes = std::vector<std::vector<int64_t>>;

// Each layer starts as torch::nn's do.
auto LayersOf(Shapes shapes) {
  return [shapes = std::move(shapes)](const at::Generator& generator) {
    Task::Weights weights;
    for (const std::vector<int64_t>& shape : shapes) {
      const at::Tensor weight = at::empty(shape);
      const double bound = 1 / std::sqrt(weight[0].numel());
      for (const at::Tensor& each : {weight, at::empty({shape[0]})})
        weights.push_back(each.uniform_(-bound, bound, generator).requires_grad_());
    }
    return weights;
  };
}

at::Tensor Linear(const Task::Weights& weights, size_t layer, const at::Tensor& x) {
  return at::linear(x, weights[2 * layer], weights[2 * layer + 1]);
}

Task On(const ImageSet& images) {
  return {{images.train.pixels, images.train.labels}, {images.test.pixels, images.test.labels}};
}

constexpr int64_t kContext = 16;
constexpr int64_t kWidth = 128;
constexpr int64_t kBytes = 128;
constexpr size_t kBlocks = 2;

at::Tensor Transform(const Task::Weights& weights, const at::Tensor& text) {
  constexpr int64_t kHeads = 4;
  const auto norm = [](const at::Tensor& x) { return at::layer_norm(x, {kWidth}); };
  at::Tensor x = at::embedding(weights[0], text).add(weights[2]);
  for (size_t first = 2; first < 2 + 4 * kBlocks; first += 4) {
    const at::Tensor heads = Linear(weights, first, norm(x))
                                 .view({-1, kContext, 3, kHeads, kWidth / kHeads})
                                 .permute({2, 0, 3, 1, 4});
    const at::Tensor attended =
        at::scaled_dot_product_attention(heads[0], heads[1], heads[2], {}, 0, /*is_causal=*/true);
    x = x.add(Linear(weights, first + 1, attended.transpose(1, 2).flatten(2)));
    x = x.add(Linear(weights, first + 3, Linear(weights, first + 2, norm(x)).relu()));
  }
  return Linear(weights, 2 + 4 * kBlocks, norm(x)).flatten(0, 1);
}

}  // namespace

Task PerceptronOn(const ImageSet& images, std::vector<int64_t> hidden) {
  hidden.push_back(images.train.labels.max().item<int64_t>() + 1);
  Shapes shapes;
  for (const int64_t width : hidden)
    shapes.push_back({width, shapes.empty() ? images.train.pixels.size(1) : shapes.back()[0]});
  Task task = On(images);
  task.start = LayersOf(shapes);
  task.forward = [](const Task::Weights& weights, at::Tensor x) {
    for (size_t layer = 0; layer < weights.size() / 2; ++layer)
      x = Linear(weights, layer, layer == 0 ? x : x.relu());
    return x;
  };
  return task;
}

Task ConvolutionsOn(const ImageSet& images) {
  Task task = On(images);
  task.start = LayersOf({{16, 1, 3, 3}, {32, 16, 3, 3}, {64, 32, 3, 3}, {512, 1024}, {10, 512}});
  task.forward = [](const Task::Weights& weights, at::Tensor x) {
    x = x.view({-1, 1, 28, 28});
    for (size_t layer = 0; layer < 3; ++layer)
      x = at::conv2d(x, weights[2 * layer], weights[2 * layer + 1], /*stride=*/2, /*padding=*/1)
              .relu();
    return Linear(weights, 4, Linear(weights, 3, x.flatten(1)).relu());
  };
  return task;
}

absl::StatusOr<Task> TransformerOn(const std::string& folder) {
  constexpr int64_t kTrain = 30000;
  constexpr int64_t kTest = 4000;
  std::string text;
  for (const char* name : {"computers", "people", "science", "work"}) {
    std::ifstream file(absl::StrCat(folder, "/", name));
    text.append(std::istreambuf_iterator<char>(file), {});
  }
  const auto count = static_cast<int64_t>(text.size()) / (kContext + 1);
  if (count < kTrain + kTest)
    return Invalid(folder, " lacks the files of Debian's package fortunes");
  const at::Tensor pieces =
      at::from_blob(text.data(), {count, kContext + 1}, at::kByte)
          .to(at::kLong)
          .clamp_max(kBytes - 1)
          .index_select(0, at::randperm(count, at::detail::createCPUGenerator(0), at::kLong));
  const auto examples = [](const at::Tensor& some) {
    return Task::Examples{some.narrow(1, 0, kContext), some.narrow(1, 1, kContext)};
  };
  // The biases of the two embeddings are not used.
  Shapes shapes = {{kBytes, kWidth}, {kContext, kWidth}};
  for (size_t block = 0; block < kBlocks; ++block)
    shapes.insert(
        shapes.end(),
        {{3 * kWidth, kWidth}, {kWidth, kWidth}, {4 * kWidth, kWidth}, {kWidth, 4 * kWidth}});
  shapes.push_back({kBytes, kWidth});
  return Task{examples(pieces.narrow(0, 0, kTrain)), examples(pieces.narrow(0, kTrain, kTest)),
              LayersOf(shapes), Transform};
}

}  // namespace gradwire::bench
