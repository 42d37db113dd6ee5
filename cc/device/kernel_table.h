#ifndef GRADWIRE_CC_DEVICE_KERNEL_TABLE_H_
#define GRADWIRE_CC_DEVICE_KERNEL_TABLE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "cc/device/kernel_layout.h"
#include "cc/device/pinned.h"
#include "cc/tensor/kinds.h"

namespace gradwire {

// Lists the parameters of one device for Gradwire's kernels. The list stays on the device, so a
// step with the tensors of the last one copies nothing. Not safe for concurrent use.
class KernelTable {
 public:
  // Whether a row can have these tensors, of one shape: all are on the device of the first weight
  // and laid out as it is, and their types are ones that the kernels know.
  static bool Takes(TensorSpan gradients, TensorSpan weights, TensorSpan cleared);

  // Forgets what was added, but not what the device has.
  void Reset();

  // `state` and any `master` are float32, and laid out as the weights are.
  void Add(double rate, TensorSpan gradients, TensorSpan weights, TensorSpan cleared,
           TensorSpan state, const at::Tensor& master);

  // Has the device hold the table, and returns where. Throws what ATen throws.
  kernel::Table Place(at::Device device);

  uint32_t rows() const { return rows_.size(); }
  uint32_t tiles() const { return tiles_; }
  // That of every row which has none of its own.
  double rate() const { return rate_; }

 private:
  std::vector<kernel::Row> rows_;
  std::vector<kernel::Address> addresses_;
  uint32_t tiles_ = 0;
  double rate_ = 0;
  Resident held_rows_;
  Resident held_addresses_;
};

// Returns 0 for an undefined tensor.
inline kernel::Address AddressOf(const at::Tensor& tensor) {
  return tensor.defined() ? reinterpret_cast<kernel::Address>(tensor.mutable_data_ptr()) : 0;
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_DEVICE_KERNEL_TABLE_H_
