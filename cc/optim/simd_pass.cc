#include "cc/optim/simd_pass.h"

#include <ATen/Parallel.h>

#include "absl/algorithm/container.h"

namespace gradwire {
namespace {

// Work is cut between blocks of this many elements. Each tensor starts a new
// block, which also stands for the fixed cost of a small one.
constexpr size_t kBlockSize = 256;

// Fewer blocks than this are done before a second thread would have woken.
constexpr int64_t kBlocksPerThread = 64;

bool IsPlainFloats(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kFloat && tensor.is_cpu() &&
         tensor.layout() == at::kStrided && tensor.is_contiguous() && !tensor.is_neg() &&
         !tensor._is_zerotensor();
}

}  // namespace

bool SimdPass::Takes(const Update& update) {
  return absl::c_all_of(update.weights, IsPlainFloats) &&
         absl::c_all_of(update.gradients, IsPlainFloats) &&
         absl::c_all_of(update.cleared, IsPlainFloats);
}

void SimdPass::Reset() {
  jobs_.clear();
  written_.clear();
  blocks_ = 0;
}

void SimdPass::Add(const Update& update, TensorSpan state) {
  if (pointers_.size() == jobs_.size()) pointers_.emplace_back();
  std::vector<float*>& pointers = pointers_[jobs_.size()];
  pointers.clear();
  pointers.reserve(update.gradients.size() + update.weights.size() + state.size() +
                   update.cleared.size());
  const auto data = [&](TensorSpan tensors) {
    for (const at::Tensor& tensor : tensors) {
      pointers.push_back(static_cast<float*>(tensor.mutable_data_ptr()));
    }
    return absl::MakeConstSpan(pointers).last(tensors.size());
  };
  const auto size = static_cast<size_t>(update.weights[0].numel());
  jobs_.push_back(
      {{size, data(update.gradients), data(update.weights), data(state), data(update.cleared)},
       update.rate,
       blocks_ * kBlockSize});
  blocks_ += (size + kBlockSize - 1) / kBlockSize;

  for (const TensorSpan tensors : {update.weights, update.cleared}) {
    for (const at::Tensor& tensor : tensors) written_.push_back(tensor.unsafeGetTensorImpl());
  }
}

void SimdPass::Run(const Optimizer& optimizer, int64_t count) const {
  // Autograd must learn of the writes, to refuse a graph that is now stale.
  for (c10::TensorImpl* tensor : written_) tensor->bump_version();
  at::parallel_for(0, static_cast<int64_t>(blocks_), kBlocksPerThread,
                   [&](size_t begin, size_t end) {
                     RunSimdJobs(optimizer, count, jobs_, begin * kBlockSize, end * kBlockSize);
                   });
}

}  // namespace gradwire
