#ifndef GRADWIRE_CC_TABLE_FEATURE_H_
#define GRADWIRE_CC_TABLE_FEATURE_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>

namespace gradwire {

// What becomes of the rows in a bag. An empty bag gives zeros.
enum class Pooling : uint8_t {
  // There are no bags, and each id gets its row.
  kNone,
  kSum,
  // With weights, it divides by their sum, and gives zeros if that is 0.
  kMean,
};

// One input's ids, and how to look them up.
struct Feature {
  // The table's place among its module's.
  size_t table = 0;
  // Integers of any shape. A bag is their last dimension, unless there are offsets.
  at::Tensor ids;
  Pooling pooling = Pooling::kNone;
  // Where each bag starts in a vector of ids, beginning with 0. The last takes the rest.
  at::Tensor offsets;
  // Multiply the rows in a bag. They have the shape of the ids, and may require a gradient.
  at::Tensor weights;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_FEATURE_H_
