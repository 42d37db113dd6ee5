#ifndef GRADWIRE_CC_TENSOR_SQUARE_SUMS_H_
#define GRADWIRE_CC_TENSOR_SQUARE_SUMS_H_

#include <ATen/core/Tensor.h>

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "cc/kernels/halves.h"
#include "cc/kernels/sum_squares.h"
#include "cc/tensor/kinds.h"

namespace gradwire {

// Takes the sums of the squares of many tensors, in double, with one read of
// each. The sums do not depend on the number of threads. On plain floats, a pass
// like the last one allocates nothing. Not safe for concurrent use.
class SquareSums {
 public:
  // Some of the sums, which a device may still be working on.
  struct Started {
    // A vector of float64.
    at::Tensor sums;
    // For each, the number of its call of Add.
    std::vector<size_t> positions;
  };

  // Forgets what was added.
  void Reset();

  // Adds the tensor that is the sum of `terms`: any number of one size that SuitSimd,
  // or one floating tensor of any kind. They must live until Run.
  void Add(TensorSpan terms);

  // Returns a sum for each call of Add, valid until Reset. Throws what ATen does, as its two halves
  // do.
  absl::Span<const double> Run() { return Finish(Start()); }

  // Starts the sums of all but those and the empty tensors, and does not wait.
  std::vector<Started> Start() const;
  // Sums those that SuitSimd, and takes the rest from `started`, which may stand in for any tensor.
  absl::Span<const double> Finish(absl::Span<const Started> started);

 private:
  // A few fixed parts of a tensor, which one thread sums side by side.
  struct Piece {
    size_t tensor;
    size_t first_term;
    size_t terms;
    size_t begin;
    size_t end;
    // Of its first element, among those of all the tensors.
    size_t place;
    std::optional<HalfType> half;
    std::array<double, kMostPieces> sums{};
  };

  std::vector<const void*> terms_;
  std::vector<Piece> pieces_;
  size_t elements_ = 0;
  std::vector<at::Tensor> others_;
  std::vector<size_t> other_positions_;
  std::vector<double> sums_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_SQUARE_SUMS_H_
