// LibTorch's GELU takes several times as long as its memory does.

#include <ATen/Parallel.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/gelu_backward_cpu_dispatch.h>
#include <ATen/ops/gelu_cpu_dispatch.h>
#include <torch/library.h>

#include <cstdint>

#include "cc/engine/replacement.h"
#include "cc/kernels/activations.h"

namespace gradwire {
namespace {

constexpr int64_t kLeastForAThread = 1 << 13;

bool Takes(const at::Tensor& input, c10::string_view approximation) {
  return approximation == "none" && MayReplace(input) && input.is_non_overlapping_and_dense();
}

at::Tensor Forward(const at::Tensor& input, c10::string_view approximation) {
  if (!Takes(input, approximation)) return at::cpu::gelu(input, approximation);
  at::Tensor output = at::empty_like(input);
  const auto* const from = input.const_data_ptr<float>();
  auto* const to = output.mutable_data_ptr<float>();
  at::parallel_for(0, input.numel(), kLeastForAThread, [&](int64_t first, int64_t end) {
    Gelu(from + first, end - first, to + first);
  });
  return output;
}

at::Tensor Backward(const at::Tensor& gradient, const at::Tensor& input,
                    c10::string_view approximation) {
  if (!Takes(input, approximation) || !MayReplace(gradient) ||
      !gradient.sizes().equals(input.sizes()) || !gradient.strides().equals(input.strides()))
    return at::cpu::gelu_backward(gradient, input, approximation);
  at::Tensor output = at::empty_like(input);
  const auto* const given = gradient.const_data_ptr<float>();
  const auto* const from = input.const_data_ptr<float>();
  auto* const to = output.mutable_data_ptr<float>();
  at::parallel_for(0, input.numel(), kLeastForAThread, [&](int64_t first, int64_t end) {
    GeluGradient(given + first, from + first, end - first, to + first);
  });
  return output;
}

}  // namespace

void ReplaceGelu(torch::Library& library) {
  library.impl("gelu", TORCH_FN(Forward));
  library.impl("gelu_backward", TORCH_FN(Backward));
}

}  // namespace gradwire
