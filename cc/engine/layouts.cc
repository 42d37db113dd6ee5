// Operators that are faster on tensors whose channels lie last in memory.

#include <ATen/ops/batch_norm_native.h>
#include <ATen/ops/conv2d_native.h>
#include <ATen/ops/linear.h>
#include <torch/library.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "cc/engine/products.h"
#include "cc/engine/replacement.h"

namespace gradwire {
namespace {

using Optional = std::optional<at::Tensor>;

bool AreAll(c10::SymIntArrayRef values, int64_t low, int64_t high) {
  return std::all_of(values.begin(), values.end(),
                     [&](const c10::SymInt& each) { return each >= low && each <= high; });
}

// oneDNN would otherwise reorder each input, output and gradient. The operators that follow keep
// the layout, so only the first convolution of a network copies. One of a single pixel is then a
// linear layer.
at::Tensor Conv2d(const at::Tensor& input, const at::Tensor& weight, const Optional& bias,
                  c10::SymIntArrayRef stride, c10::SymIntArrayRef padding,
                  c10::SymIntArrayRef dilation, c10::SymInt groups) {
  const bool moves = input.dim() == 4 && MayChangeLayout(input);
  const at::Tensor x = moves ? input.contiguous(at::MemoryFormat::ChannelsLast) : input;
  const bool is_linear = moves && HasOwnProducts() && weight.dim() == 4 &&
                         weight.sizes().slice(1).equals({input.size(1), 1, 1}) && groups == 1 &&
                         stride.size() == 2 && AreAll(stride, 1, INT32_MAX) &&
                         AreAll(padding, 0, 0) && AreAll(dilation, 1, 1);
  if (!is_linear)
    return at::native::conv2d_symint(x, weight, bias, stride, padding, dilation, std::move(groups));
  at::Tensor pixels = x.permute({0, 2, 3, 1});
  for (const int64_t axis : {1, 2}) {
    if (stride[axis - 1] > 1) pixels = pixels.slice_symint(axis, {}, {}, stride[axis - 1]);
  }
  return at::linear(pixels, weight.flatten(1), bias).permute({0, 3, 1, 2});
}

// DJL normalizes a sequence by swapping its axes, and LibTorch then takes one channel at a time.
at::Tensor BatchNorm(const at::Tensor& input, const Optional& weight, const Optional& bias,
                     const Optional& mean, const Optional& variance, bool training, double momentum,
                     double epsilon, bool cudnn) {
  const auto normalize = [&](const at::Tensor& values) {
    return at::native::batch_norm(values, weight, bias, mean, variance, training, momentum, epsilon,
                                  cudnn);
  };
  if (input.dim() < 3 || input.stride(1) != 1 || input.is_contiguous() ||
      input.is_contiguous(at::MemoryFormat::ChannelsLast) || !MayChangeLayout(input))
    return normalize(input);
  const at::Tensor rows = input.transpose(1, -1);
  return normalize(rows.reshape({-1, input.size(1)})).view(rows.sizes()).transpose(1, -1);
}

}  // namespace

void ReplaceLayouts(torch::Library& library) {
  library.impl("conv2d", TORCH_FN(Conv2d));
  library.impl("batch_norm", TORCH_FN(BatchNorm));
}

}  // namespace gradwire
