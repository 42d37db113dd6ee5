// LibTorch's dropout draws its mask one element at a time, on one thread, and stores it. This one
// draws the mask as it goes, and draws it again for the backward pass.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/ops/dropout_native.h>
#include <ATen/ops/empty_strided.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <cstdint>
#include <mutex>
#include <vector>

#include "cc/engine/replacement.h"
#include "cc/kernels/drop.h"

namespace gradwire {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// The mask goes by the place in memory, so `strides` are those of the forward pass.
struct Masking : torch::autograd::Function<Masking> {
  // NOLINTNEXTLINE(readability-identifier-naming)
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input,
                            const std::vector<int64_t>& strides, double share, int64_t key) {
    context->saved_data = {{"strides", strides}, {"share", share}, {"key", key}};
    at::Tensor output = at::empty_strided(input.sizes(), strides, input.options());
    const bool is_alike =
        input.strides().equals(strides) && !input.is_neg() && !input._is_zerotensor();
    const float* const from = (is_alike ? input : output.copy_(input)).const_data_ptr<float>();
    auto* const to = output.mutable_data_ptr<float>();
    at::parallel_for(0, input.numel(), 1 << 14, [&](int64_t first, int64_t end) {
      Drop(from + first, share, key, first, end - first, to + first);
    });
    return output;
  }

  // NOLINTNEXTLINE(readability-identifier-naming)
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    auto& saved = context->saved_data;
    return {apply(gradients[0].to_dense(), saved["strides"].toIntVector(),
                  saved["share"].toDouble(), saved["key"].toInt()),
            {},
            {},
            {}};
  }
};

// From LibTorch's own generator, which seeds and checkpoints already cover.
int64_t DrawKey() {
  auto* const generator =
      at::check_generator<at::CPUGeneratorImpl>(at::detail::getDefaultCPUGenerator());
  const std::scoped_lock lock(generator->mutex_);
  return static_cast<int64_t>(generator->random64());
}

at::Tensor Dropout(const at::Tensor& input, double share, bool train) {
  if (train && share > 0 && share < 1 && MayReplace(input) && input.is_non_overlapping_and_dense())
    return Masking::apply(input, input.strides().vec(), share, DrawKey());
  return at::native::dropout(input, share, train);
}

}  // namespace

void ReplaceDropout(torch::Library& library) { library.impl("dropout", TORCH_FN(Dropout)); }

}  // namespace gradwire
