#include "cc/tensor/assign.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/where.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <cstring>

#include "cc/tensor/kinds.h"

namespace gradwire {
namespace {

bool SameForm(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && a.dtype() == b.dtype();
}

bool IsBroadcast(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && at::has_internal_overlap(tensor) == at::MemOverlap::Yes;
}

void Replace(const at::Tensor& target, const at::Tensor& value) {
  const c10::InferenceMode mode(target.is_inference());
  const c10::NoGradGuard no_grad;
  target.set_data(value.to(target.device(), value.scalar_type(), /*non_blocking=*/false,
                           /*copy=*/true));
}

}  // namespace

bool SameBits(const at::Tensor& a, const at::Tensor& b) {
  if (!SameForm(a, b)) return false;
  const at::Tensor first = OnHost(a.resolve_conj(), a.scalar_type());
  const at::Tensor second = OnHost(b.resolve_conj(), b.scalar_type());
  return a.numel() == 0 ||
         std::memcmp(first.const_data_ptr(), second.const_data_ptr(), first.nbytes()) == 0;
}

void AssignAll(absl::Span<const Assignment> assignments) {
  for (const auto& [target, value] : assignments) {
    if (!SameForm(target, value)) {
      Replace(target, value);
    } else if (!IsBroadcast(target)) {
      Overwrite(target, value);
    }
  }
  for (const auto& [target, value] : assignments) {
    if (target.layout() != at::kStrided) continue;
    if ((IsBroadcast(target) || target.storage().use_count() > 1) && !SameBits(target, value))
      Replace(target, value);
  }
}

void FollowWeight(const at::Tensor& weight, const at::Tensor& master) {
  const c10::NoGradGuard no_grad;
  Overwrite(master,
            at::where(master.to(weight.scalar_type()).eq(weight), master, weight.to(at::kFloat)));
}

}  // namespace gradwire
