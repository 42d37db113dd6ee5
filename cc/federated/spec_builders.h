#ifndef GRADWIRE_CC_FEDERATED_SPEC_BUILDERS_H_
#define GRADWIRE_CC_FEDERATED_SPEC_BUILDERS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/federated.pb.h"

namespace gradwire {

// Specs of common models. ModelSpecText shows the tensors' names, which follow PyTorch's habits.
// Each returns InvalidArgument for a size that is out of range.

// `widths` are those of the input, of each hidden layer, and of the output.
absl::StatusOr<proto::ModelSpec> MlpSpec(const std::vector<int64_t>& widths);

// Of basic blocks, as torchvision names them. Each stage after the first starts with a projection.
struct ResNetShape {
  int64_t channels = 3;
  int64_t first_kernel = 3;
  std::vector<int64_t> widths = {64, 128, 256, 512};
  std::vector<int64_t> blocks = {2, 2, 2, 2};
  int64_t classes = 10;
};

absl::StatusOr<proto::ModelSpec> ResNetSpec(const ResNetShape& shape);

// With token and position embeddings, layer norms and a decoder. A client keeps every head, and
// a part of each.
struct TransformerShape {
  int64_t vocabulary = 0;
  int64_t positions = 64;
  int64_t width = 128;
  int64_t heads = 8;
  int64_t feed_forward = 2048;
  int64_t layers = 3;
  bool fused_qkv = false;
  // The decoder's weight is the token embedding.
  bool tied = false;
};

absl::StatusOr<proto::ModelSpec> TransformerSpec(const TransformerShape& shape);

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_SPEC_BUILDERS_H_
