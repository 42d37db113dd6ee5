// The zeros are fresh pages, and the system tells whether any has been touched. So a write counts
// even if it has gone past LibTorch.

#include "cc/engine/lazy_zeros.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>
#include <sys/mman.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace gradwire {
namespace {

using torch::autograd::variable_list;

constexpr size_t kLeastBytes = 256 << 10;
constexpr size_t kPage = 4096;

// Returns an undefined tensor if the system refuses.
at::Tensor UntouchedLike(const at::Tensor& other) {
  const size_t bytes = other.nbytes();
  void* const memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return {};
  // A neighbour's huge page would otherwise reach into it.
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  return at::from_blob(
      memory, other.sizes(), other.strides(), [bytes](void* own) { munmap(own, bytes); },
      other.options());
}

bool IsTouched(void* memory, size_t bytes) {
  std::vector<unsigned char> pages((bytes + kPage - 1) / kPage);
  return mincore(memory, bytes, pages.data()) != 0 ||
         std::any_of(pages.begin(), pages.end(),
                     [](unsigned char page) { return (page & 1) != 0; });
}

// Autograd would keep such a view, and two weights could then have one gradient's memory.
bool SharesMemory(const at::Tensor& gradient) {
  const bool has_own_base = gradient.is_view() && gradient._base().use_count() == 1;
  return gradient.storage().use_count() > (has_own_base ? 2 : 1);
}

// One weight's zeros. It is a hook that runs just before a gradient is added to the weight's.
class Zeros : public torch::autograd::FunctionPreHook {
 public:
  explicit Zeros(c10::TensorImpl& weight) : weight_(weight) {}

  bool were_used() const { return were_used_; }

  void Leave() {
    const std::scoped_lock lock(mutex_);
    at::Tensor& own = weight_.mutable_grad();
    if (!zeros_.defined() || !zeros_.sizes().equals(own.sizes()) ||
        !zeros_.strides().equals(own.strides()) || zeros_.dtype() != own.dtype())
      zeros_ = UntouchedLike(own);
    are_left_ = zeros_.defined();
    if (are_left_) {
      memory_ = zeros_.mutable_data_ptr();
      own = zeros_;
    } else {
      own.zero_();
    }
  }

  bool AreUnused() {
    const std::scoped_lock lock(mutex_);
    return CheckUnused();
  }

  variable_list operator()(const variable_list& gradients) override {
    // Only autograd::grad, and a pass to chosen inputs, have a list of what to run.
    const auto* const chosen = torch::autograd::get_current_graph_task_exec_info();
    const at::Tensor& arriving = gradients[0];
    if ((chosen != nullptr && !chosen->empty()) || !arriving.defined() || !weight_.requires_grad())
      return gradients;
    const std::scoped_lock lock(mutex_);
    if (!CheckUnused()) return gradients;
    if (!arriving.has_storage()) {
      GiveUp();
      return gradients;
    }
    variable_list results = {SharesMemory(arriving) ? arriving.clone() : arriving};
    weight_.mutable_grad().reset();
    are_left_ = false;
    return results;
  }

 private:
  // Of several threads' passes, only the first looks at the `.grad`, which it will go on to set.
  bool CheckUnused() {
    // A page that has been written may have gone to swap since.
    if (are_left_ && (!weight_.grad().is_same(zeros_) || zeros_.use_count() > 2 ||
                      zeros_.storage().use_count() > 1 || zeros_._version() > 0 ||
                      zeros_.const_data_ptr() != memory_ || IsTouched(memory_, zeros_.nbytes())))
      GiveUp();
    return are_left_;
  }

  void GiveUp() {
    were_used_ = true;
    are_left_ = false;
    zeros_.reset();
  }

  // It owns this.
  c10::TensorImpl& weight_;
  std::mutex mutex_;
  at::Tensor zeros_;
  void* memory_ = nullptr;
  bool are_left_ = false;
  bool were_used_ = false;
};

Zeros* ZerosOf(const at::Tensor& weight) {
  for (const auto& each : torch::autograd::impl::hooks(weight)) {
    if (auto* const own = dynamic_cast<Zeros*>(each.get())) return own;
  }
  return nullptr;
}

bool HasLargeGradient(const at::Tensor& weight) {
  const at::Tensor& gradient = weight.unsafeGetTensorImpl()->grad();
  return gradient.defined() && gradient.is_cpu() && gradient.layout() == at::kStrided &&
         gradient.nbytes() >= kLeastBytes && gradient.is_non_overlapping_and_dense() &&
         !c10::InferenceMode::is_enabled();
}

}  // namespace

bool MayBeLazy(const at::Tensor& weight) {
  if (!HasLargeGradient(weight)) return false;
  const Zeros* const zeros = ZerosOf(weight);
  // LibTorch gives a weight only one such hook, and the program may have taken its place.
  return zeros != nullptr ? !zeros->were_used() : torch::autograd::impl::hooks(weight).empty();
}

void LeaveLazyZeros(const at::Tensor& weight) {
  Zeros* zeros = ZerosOf(weight);
  if (zeros == nullptr) {
    auto hook = std::make_unique<Zeros>(*weight.unsafeGetTensorImpl());
    zeros = hook.get();
    torch::autograd::impl::add_hook(weight, std::move(hook));
  }
  zeros->Leave();
}

bool HasLazyZeros(const at::Tensor& weight) {
  Zeros* const zeros = HasLargeGradient(weight) ? ZerosOf(weight) : nullptr;
  return zeros != nullptr && zeros->AreUnused();
}

}  // namespace gradwire
