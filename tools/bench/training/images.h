#ifndef GRADWIRE_TOOLS_BENCH_TRAINING_IMAGES_H_
#define GRADWIRE_TOOLS_BENCH_TRAINING_IMAGES_H_

#include <ATen/core/Tensor.h>

#include <string>

#include "absl/status/statusor.h"

namespace gradwire::bench {

// Grey images as rows of float32 from 0 to 1, and their classes as int64.
struct Images {
  at::Tensor pixels;
  at::Tensor labels;
};

struct ImageSet {
  Images train;
  Images test;
};

// Reads four gzipped IDX files that are named as MNIST's are.
absl::StatusOr<ImageSet> ReadImageSet(const std::string& folder);

}  // namespace gradwire::bench

#endif  // GRADWIRE_TOOLS_BENCH_TRAINING_IMAGES_H_
