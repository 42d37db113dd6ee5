#ifndef GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_DATA_H_
#define GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_DATA_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/training/images.h"

namespace gradwire::bench {

inline constexpr int64_t kClasses = 10;

// What one simulated client holds.
struct ClientData {
  Images images;
  std::vector<int64_t> labels;
};

// Reads images of 28 by 28 pixels in 10 classes, and halves their sides. The pixels have the shape
// [images, 1, 14, 14].
absl::StatusOr<ImageSet> ReadPooledImages(const std::string& folder);

// Gives each client 2 labels, and `images_each` images that no other client has. Over all clients,
// every label is as common as any other. Among the first few it is as chance has it.
// InvalidArgument if `clients` is not a multiple of 10, or there are too few images.
absl::StatusOr<std::vector<ClientData>> Deal(const Images& all, int64_t clients,
                                             int64_t images_each, uint64_t seed);

}  // namespace gradwire::bench

#endif  // GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_DATA_H_
