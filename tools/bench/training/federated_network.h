#ifndef GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_NETWORK_H_
#define GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_NETWORK_H_

// A convolutional network for images of 14 by 14 pixels. It has two stages, each a convolution, a
// max pool, a static batch norm and a ReLU, and then a scaler and a linear layer.

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "absl/status/statusor.h"
#include "cc/tensor/tensor_map.h"
#include "proto/federated.pb.h"
#include "tools/bench/training/images.h"

namespace gradwire::bench {

// The first stage has `channels`, and the second twice as many.
absl::StatusOr<proto::ModelSpec> NetworkSpec(int64_t channels);
TensorMap InitialWeights(int64_t channels, uint64_t seed);

// Returns the scores for training, at any width. The norms use the batch's own statistics, and the
// scaler divides by `rate`.
at::Tensor TrainingScores(const TensorMap& weights, const at::Tensor& pixels, double rate);

// Returns the percentage of `test` that is classified rightly, with the norms' statistics taken
// from the pixels of `calibration`.
double Accuracy(const TensorMap& weights, const at::Tensor& calibration, const Images& test);

}  // namespace gradwire::bench

#endif  // GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_NETWORK_H_
