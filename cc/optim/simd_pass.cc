#include "cc/optim/simd_pass.h"

#include "cc/tensor/kinds.h"
#include "cc/tensor/shares.h"

namespace gradwire {
namespace {

// Work is cut between blocks of this many elements. Each tensor starts a new
// block, which also stands for the fixed cost of a small one.
constexpr size_t kBlockSize = 256;

// The least work that is worth handing to a thread.
constexpr size_t kChunkBlocks = 64;

}  // namespace

bool SimdPass::Takes(const Update& update) {
  const at::ScalarType type = update.weights[0].scalar_type();
  return SuitSimd(update.weights, type) && SuitSimd(update.gradients, type) &&
         SuitSimd(update.cleared, type);
}

void SimdPass::Reset(size_t tensors) {
  jobs_.clear();
  pointers_.clear();
  pointers_.reserve(tensors);
  written_.clear();
  blocks_ = 0;
}

void SimdPass::Add(const Update& update, const StateAddresses& state) {
  const auto data = [&](TensorSpan tensors) {
    for (const at::Tensor& tensor : tensors) {
      pointers_.push_back(tensor.mutable_data_ptr());
    }
    return absl::MakeConstSpan(pointers_).last(tensors.size());
  };
  const auto size = static_cast<size_t>(update.weights[0].numel());
  jobs_.push_back(
      {{size, data(update.gradients), data(update.weights), state.arrays, data(update.cleared)},
       update.rate,
       blocks_ * kBlockSize,
       HalfTypeOf(update.weights[0].scalar_type()),
       state.master,
       state.ema});
  blocks_ += (size + kBlockSize - 1) / kBlockSize;

  for (const TensorSpan tensors : {update.weights, update.cleared}) {
    for (const at::Tensor& tensor : tensors) written_.push_back(tensor.unsafeGetTensorImpl());
  }
}

void SimdPass::Run(const Optimizer& optimizer, int64_t count) const {
  if (jobs_.empty()) return;
  // Autograd must learn of the writes, to refuse a graph that is now stale.
  for (c10::TensorImpl* tensor : written_) tensor->bump_version();
  ForEachChunk(blocks_, kChunkBlocks, [&](size_t begin, size_t end) {
    RunSimdJobs(optimizer, count, jobs_, begin * kBlockSize, end * kBlockSize);
  });
}

}  // namespace gradwire
