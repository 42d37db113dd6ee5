#include "cc/local/tie_finder.h"

#include "absl/algorithm/container.h"

namespace gradwire {
namespace {

uintptr_t Address(const at::Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
}

bool IsSameView(const at::Tensor& a, const at::Tensor& b) {
  return Address(a) == Address(b) && a.scalar_type() == b.scalar_type() && a.sizes() == b.sizes() &&
         a.strides() == b.strides();
}

// Whether `later` starts inside `earlier`. Views with gaps, such as the columns
// of a matrix, can interleave without touching, so they get the benefit of the
// doubt.
bool StartsInside(const at::Tensor& later, const at::Tensor& earlier) {
  return earlier.is_non_overlapping_and_dense() &&
         Address(later) < Address(earlier) + earlier.nbytes();
}

}  // namespace

void TieFinder::Add(const at::Tensor& weight) {
  extents_.push_back({&weight, {weight.device().type(), weight.device().index(), Address(weight)}});
}

absl::Span<const TieFinder::Tie> TieFinder::Find() {
  if (order_.size() != extents_.size()) {
    order_.resize(extents_.size());
    absl::c_iota(order_, 0);
  }
  const auto by_address = [&](size_t a, size_t b) {
    return std::tie(extents_[a].start, a) < std::tie(extents_[b].start, b);
  };
  if (!absl::c_is_sorted(order_, by_address)) absl::c_sort(order_, by_address);

  ties_.clear();
  const at::Tensor* earlier = nullptr;
  size_t first = 0;
  for (const size_t position : order_) {
    const at::Tensor& weight = *extents_[position].weight;
    if (weight.numel() == 0) continue;
    if (earlier != nullptr && earlier->device() == weight.device()) {
      const bool exact = IsSameView(*earlier, weight);
      if (exact || StartsInside(weight, *earlier)) {
        ties_.push_back({first, position, exact});
        continue;
      }
    }
    earlier = &weight;
    first = position;
  }
  return ties_;
}

}  // namespace gradwire
