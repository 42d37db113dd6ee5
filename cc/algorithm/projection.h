#ifndef GRADWIRE_CC_ALGORITHM_PROJECTION_H_
#define GRADWIRE_CC_ALGORITHM_PROJECTION_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "cc/kernels/multiply.h"
#include "cc/plan/plan.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// One round of a matrix's low-rank exchange. It holds an orthonormal basis, by turns for the
// columns and for the rows, which every worker and the shard work out alike from the last round's
// factor. A factor is the matrix's coordinates in that basis, and so factors add as their matrices
// do.
class Projection {
 public:
  // What one round leaves for the next: whose turn it is, and its factor. It starts as zeros.
  static size_t MemorySize(const Plan::Tensor& tensor);

  // With `threads`, products use LibTorch's. `plan` must outlive this.
  Projection(const Plan& plan, uint32_t number, absl::Span<const float> memory, bool threads);

  size_t factor_size() const { return rank_ * (of_rows_ ? rows_ : columns_); }

  std::vector<float> FactorOf(const float* matrix) const;

  // Returns a factor's messages, or nothing if it is not finite.
  std::optional<std::vector<proto::Segment>> Encode(absl::Span<float> factor) const;
  // Adds one of those to `factor`. Throws if it is not one of this round's.
  static void Add(const proto::Segment& message, size_t index, absl::Span<float> factor);

  // Writes the matrix that `factor` stands for, in the same bits on every processor.
  void Expand(std::vector<float> factor, float* matrix) const;
  void TakeFrom(std::vector<float> factor, float* matrix) const;

  void Remember(absl::Span<const float> factor, absl::Span<float> memory) const;

 private:
  Product Expansion(const std::vector<float>& factor, float* matrix) const;
  void Run(const Product& product) const;

  const Codec& codec_;
  const size_t rows_;
  const size_t columns_;
  const size_t rank_;
  const bool threads_;
  // Whether the basis is one for the rows, so that a factor has a number for each row.
  const bool of_rows_;
  // Its vectors, one after another. Those of a factor lie so too.
  std::vector<float> basis_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_PROJECTION_H_
