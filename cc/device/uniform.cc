
#include "cc/device/uniform.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>

namespace gradwire {

// Each word of 32 bits is the low half of an int64, whose high half is left as it falls.
at::Tensor UniformOn(at::Device device, uint64_t key, int64_t first, int64_t size) {
  constexpr int64_t kLow = 0xFFFFFFFF;
  const auto word = [](uint64_t bits) { return static_cast<int64_t>(bits & kLow); };
  const auto high = [](const at::Tensor& bits) { return bits.bitwise_right_shift(32); };
  const int64_t groups = (size + 127) / 128;
  at::Tensor a =
      at::arange(first / 8, first / 8 + 16 * groups, at::TensorOptions(at::kLong).device(device))
          .view({groups, 16});
  at::Tensor b = high(a);
  at::Tensor c = at::zeros_like(a);
  at::Tensor d = c;
  for (uint64_t round = 0; round < 7; ++round) {
    const at::Tensor from_a = a.bitwise_and(kLow).mul_(int64_t{0xD2511F53});
    const at::Tensor from_c = c.bitwise_and(kLow).mul_(int64_t{0xCD9E8D57});
    a = high(from_c).bitwise_xor_(b).bitwise_xor_(word(key + round * 0x9E3779B9));
    c = high(from_a).bitwise_xor_(d).bitwise_xor_(word((key >> 32) + round * 0xBB67AE85));
    b = from_c;
    d = from_a;
  }
  const at::Tensor words = at::stack({a, b, c, d}, 1).bitwise_and_(kLow);
  const at::Tensor swapped =
      words.bitwise_and(0xFFFF).bitwise_left_shift_(8).add_(words.bitwise_right_shift(24));
  return at::cat({words.bitwise_right_shift(8).to(at::kFloat), swapped.to(at::kFloat)}, 1)
      .mul_(0x1p-24)
      .view(-1)
      .narrow(0, 0, size);
}

}  // namespace gradwire
