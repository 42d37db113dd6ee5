// LibTorch's dropout draws its mask one element at a time, on one thread, and stores it. This one
// draws the mask as it goes, and draws it again for the backward pass.

#include "cc/engine/dropout.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/ops/dropout_native.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/native_dropout_cpu_dispatch.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <tuple>
#include <vector>

#include "cc/engine/replacement.h"
#include "cc/kernels/drop.h"

namespace gradwire {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// The mask goes by the place in memory, so `strides` are those of the forward pass.
at::Tensor Masked(const at::Tensor& input, const std::vector<int64_t>& strides, double share,
                  int64_t key, uint8_t* kept = nullptr) {
  at::Tensor output = at::empty_strided(input.sizes(), strides, input.options());
  const bool is_alike =
      input.strides().equals(strides) && !input.is_neg() && !input._is_zerotensor();
  const auto* const from = (is_alike ? input : output.copy_(input)).const_data_ptr<float>();
  auto* const to = output.mutable_data_ptr<float>();
  at::parallel_for(0, input.numel(), 1 << 14, [&](int64_t first, int64_t end) {
    Drop(from + first, share, key, first, end - first, to + first,
         kept != nullptr ? kept + first : nullptr);
  });
  return output;
}

struct Masking : torch::autograd::Function<Masking> {
  // NOLINTNEXTLINE(readability-identifier-naming)
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input,
                            const std::vector<int64_t>& strides, double share, int64_t key) {
    context->saved_data = {{"strides", strides}, {"share", share}, {"key", key}};
    return Masked(input, strides, share, key);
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

bool Takes(const at::Tensor& input, double share, bool train) {
  return train && share > 0 && share < 1 && MayReplace(input) &&
         input.is_non_overlapping_and_dense();
}

at::Tensor Dropout(const at::Tensor& input, double share, bool train) {
  return Takes(input, share, train) ? Dropped(input, share, DrawDropoutKey())
                                    : at::native::dropout(input, share, train);
}

// TorchScript may turn to this one after a module's first pass, so it must draw the same mask.
std::tuple<at::Tensor, at::Tensor> DropoutWithMask(const at::Tensor& input, double share,
                                                   std::optional<bool> train) {
  if (!Takes(input, share, train.value_or(true)))
    return at::cpu::native_dropout(input, share, train);
  const std::vector<int64_t> strides = input.strides().vec();
  const at::Tensor mask = at::empty_strided(input.sizes(), strides, at::kBool);
  return {Masked(input, strides, share, DrawDropoutKey(), static_cast<uint8_t*>(mask.data_ptr())),
          mask};
}

}  // namespace

int64_t DrawDropoutKey() {
  auto* const generator =
      at::check_generator<at::CPUGeneratorImpl>(at::detail::getDefaultCPUGenerator());
  const std::scoped_lock lock(generator->mutex_);
  return static_cast<int64_t>(generator->random64());
}

at::Tensor Dropped(const at::Tensor& input, double share, int64_t key) {
  return Masking::apply(input, input.strides().vec(), share, key);
}

void ReplaceDropout(torch::Library& library) { library.impl("dropout", TORCH_FN(Dropout)); }

void ReplaceDropoutWithMask(torch::Library& library) {
  library.impl("native_dropout", TORCH_FN(DropoutWithMask));
}

}  // namespace gradwire
