#ifndef GRADWIRE_CC_DEVICE_CROSSING_H_
#define GRADWIRE_CC_DEVICE_CROSSING_H_

// Moving many tensors between devices, the host among them, in a few large copies. The functions
// throw what ATen throws.

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/square_sums.h"

namespace gradwire {

// A list of copies or additions, each between any two devices. What takes one route is packed into
// buckets, and the buckets of different routes travel side by side. The host waits only if some
// target is its own. Not safe for concurrent use.
class Crossing {
 public:
  // Both are dense and of one shape. A target may appear once in each `turn`.
  void Add(const at::Tensor& target, const at::Tensor& value, size_t turn = 0);

  // Gives each target its value.
  void Copy() const;

  // Rounds each value to its target's type and adds it. Where every turn has the same targets, the
  // turns come in order.
  void Sum() const;

  // Does Sum, and zeroes each value as soon as it has been added. So even if memory runs out half
  // way, a target and its values have the same total as before.
  void Move() const;

 private:
  struct Load {
    std::vector<at::Tensor> targets;
    std::vector<at::Tensor> values;
    int64_t elements = 0;
  };

  struct Route {
    size_t turn;
    at::Device from;
    at::Device to;
    at::ScalarType from_type;
    at::ScalarType to_type;
    std::vector<Load> loads;
  };

  template <class Unload>
  void Run(Unload unload) const;

  // In the order of their turns.
  std::vector<Route> routes_;
};

// Replaces each tensor that is on a device by a copy in pinned memory, with one wait for them all.
// It leaves the rest, which may be undefined. The copies may share their storage.
void FetchAll(absl::Span<at::Tensor> tensors);

// Does `squares.Run()`, but fetches as FetchAll does. Sums that were started `elsewhere` take the
// place of what was added.
absl::Span<const double> FetchSums(SquareSums& squares,
                                   std::vector<SquareSums::Started> elsewhere = {});

// Does AssignAll, with a Crossing for what can simply be copied to a device.
void Deliver(absl::Span<const Assignment> assignments);

}  // namespace gradwire

#endif  // GRADWIRE_CC_DEVICE_CROSSING_H_
