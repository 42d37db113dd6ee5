#ifndef GRADWIRE_TOOLS_BENCH_TRAINING_TASKS_H_
#define GRADWIRE_TOOLS_BENCH_TRAINING_TASKS_H_

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/training/images.h"

namespace gradwire::bench {

// A network, and the examples that it learns to classify.
struct Task {
  // A layer's weight is followed by its bias.
  using Weights = std::vector<at::Tensor>;

  struct Examples {
    at::Tensor inputs;
    // One for each example, or one for each of its places.
    at::Tensor labels;
  };

  Examples train;
  Examples test;
  std::function<Weights(const at::Generator& generator)> start;
  // Returns a row for each label.
  std::function<at::Tensor(const Weights& weights, at::Tensor inputs)> forward;
};

// With ReLU, and hidden layers of these widths.
Task PerceptronOn(const ImageSet& images, std::vector<int64_t> hidden = {1024, 512});

// Three convolutions and two linear layers, for images of 28 by 28.
Task ConvolutionsOn(const ImageSet& images);

// A transformer of two layers that predicts each next byte of English text: that of the files in
// `folder`, which is where the `fortune` program has its sayings.
absl::StatusOr<Task> TransformerOn(const std::string& folder);

}  // namespace gradwire::bench

#endif  // GRADWIRE_TOOLS_BENCH_TRAINING_TASKS_H_
