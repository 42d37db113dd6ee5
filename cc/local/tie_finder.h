#ifndef GRADWIRE_CC_LOCAL_TIE_FINDER_H_
#define GRADWIRE_CC_LOCAL_TIE_FINDER_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

#include "absl/types/span.h"

namespace gradwire {

// Finds the weights of a step that share memory, as a language model's
// embedding and output layer often do. A search like the last one takes linear
// time and allocates nothing. Not safe for concurrent use.
class TieFinder {
 public:
  struct Tie {
    // Positions in the order of Add.
    size_t first;
    size_t second;
    // Whether both are the same view. If not, they merely overlap.
    bool exact;
  };

  // Forgets what was added.
  void Reset() { extents_.clear(); }

  // Adds a dense tensor, which must live until Find returns.
  void Add(const at::Tensor& weight);

  // Returns the ties, valid until the next call. Of several tensors that are the
  // same view, the one added first is `first` in each tie.
  absl::Span<const Tie> Find();

 private:
  struct Extent {
    const at::Tensor* weight;
    std::tuple<at::DeviceType, at::DeviceIndex, uintptr_t> start;
  };

  std::vector<Extent> extents_;
  // Positions, sorted by address. It seldom changes from step to step.
  std::vector<size_t> order_;
  std::vector<Tie> ties_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_TIE_FINDER_H_
