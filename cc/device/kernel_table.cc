#include "cc/device/kernel_table.h"

#include <limits>

#include "absl/algorithm/container.h"
#include "cc/device/bucket.h"

namespace gradwire {
namespace {

kernel::Type TypeOf(const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) return kernel::Type::kFloat32;
  return tensor.scalar_type() == at::kHalf ? kernel::Type::kFloat16 : kernel::Type::kBfloat16;
}

}  // namespace

bool KernelTable::Takes(TensorSpan gradients, TensorSpan weights, TensorSpan cleared) {
  const at::Tensor& weight = weights[0];
  const auto fit = [&](TensorSpan tensors, const at::Tensor& typed) {
    return tensors.size() <= std::numeric_limits<uint8_t>::max() &&
           typed.scalar_type() != at::kDouble &&
           absl::c_all_of(tensors, [&](const at::Tensor& each) {
             return each.dtype() == typed.dtype() && each.device() == weight.device() &&
                    each.layout() == at::kStrided && AreLaidAlike(weight, each) && !each.is_neg() &&
                    !each._is_zerotensor();
           });
  };
  return fit(weights, weight) && fit(cleared, weight) &&
         (gradients.empty() || fit(gradients, gradients[0]));
}

void KernelTable::Reset() {
  rows_.clear();
  addresses_.clear();
  tiles_ = 0;
}

void KernelTable::Add(double rate, TensorSpan gradients, TensorSpan weights, TensorSpan cleared,
                      TensorSpan state, const at::Tensor& master) {
  if (rows_.empty()) rate_ = rate;
  kernel::Row& row = rows_.emplace_back(kernel::Row{
      static_cast<uint64_t>(weights[0].numel()),
      rate == rate_ ? std::numeric_limits<double>::quiet_NaN() : rate, tiles_,
      static_cast<uint32_t>(addresses_.size()), static_cast<uint8_t>(gradients.size()),
      static_cast<uint8_t>(weights.size()), static_cast<uint8_t>(cleared.size()),
      TypeOf(gradients.empty() ? weights[0] : gradients[0]), TypeOf(weights[0]), /*aligned=*/true});
  tiles_ += (row.size + kernel::kTile - 1) / kernel::kTile;
  for (const TensorSpan tensors :
       {gradients, weights, cleared, state, TensorSpan(&master, master.defined() ? 1 : 0)}) {
    for (const at::Tensor& tensor : tensors) {
      const kernel::Address address = addresses_.emplace_back(AddressOf(tensor));
      row.aligned &= (address & (kernel::kWidth * tensor.element_size() - 1)) == 0;
    }
  }
}

kernel::Table KernelTable::Place(at::Device device) {
  return {AddressOf(held_rows_.Hold(BytesOf(rows_), device)),
          AddressOf(held_addresses_.Hold(BytesOf(addresses_), device)), rows()};
}

}  // namespace gradwire
