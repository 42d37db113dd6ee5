#ifndef GRADWIRE_CC_TENSOR_SQUARE_SUMS_H_
#define GRADWIRE_CC_TENSOR_SQUARE_SUMS_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <vector>

#include "absl/types/span.h"
#include "cc/tensor/kinds.h"

namespace gradwire {

// Takes the sums of the squares of many tensors, in double, with one read of
// each. The sums do not depend on the number of threads. On plain floats, a pass
// like the last one allocates nothing. Not safe for concurrent use.
class SquareSums {
 public:
  // Forgets what was added.
  void Reset();

  // Adds the tensor that is the sum of `terms`: any number of plain floats of
  // one size, or one floating tensor of any kind. They must live until Run.
  void Add(TensorSpan terms);

  // Returns a sum for each call of Add, valid until Reset. Throws what ATen does.
  absl::Span<const double> Run();

 private:
  // A fixed part of a tensor, which one thread sums.
  struct Piece {
    size_t tensor;
    size_t first_term;
    size_t terms;
    size_t begin;
    size_t end;
    // Of its first element, among those of all the tensors.
    size_t place;
    double sum;
  };

  void RunOthers();

  std::vector<const float*> terms_;
  std::vector<Piece> pieces_;
  size_t elements_ = 0;
  std::vector<at::Tensor> others_;
  std::vector<size_t> other_positions_;
  std::vector<double> sums_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_SQUARE_SUMS_H_
