// LibTorch's float32 products go to MKL, which is tuned for Intel's processors. On AMD's, they go
// to Gradwire's own. The backward pass is made of the same operators.

#include "cc/engine/products.h"

#include <ATen/Parallel.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <torch/library.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cc/engine/replacement.h"

namespace gradwire {
namespace {

constexpr int64_t kLeastForAThread = 1 << 18;

Product ProductOf(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out) {
  const auto columns = static_cast<size_t>(out.size(-1));
  return {static_cast<size_t>(out.size(-2)),
          columns,
          static_cast<size_t>(left.size(-1)),
          ViewOf(left),
          ViewOf(right),
          out.mutable_data_ptr<float>(),
          columns,
          {},
          NarrowsOnCpu()};
}

bool AreWorthIt(const at::Tensor& left, const at::Tensor& right, int64_t dimensions) {
  return left.dim() == dimensions && right.dim() == dimensions && MayReplace(left) &&
         MayReplace(right) && left.size(-1) == right.size(-2) &&
         std::min({left.size(-2), left.size(-1), right.size(-1)}) >= kShortestSide;
}

// Returns where share `nth` of `shares` starts.
size_t Cut(size_t size, size_t unit, size_t nth, size_t shares) {
  return std::min(size, (size + unit - 1) / unit * nth / shares * unit);
}

// Each thread gets a part of the result that is as square as can be, since that reads the least.
void MultiplyInParallel(const Product& whole) {
  const auto work = static_cast<int64_t>(whole.rows * whole.columns * whole.depth);
  const int64_t threads = std::clamp<int64_t>(work / kLeastForAThread, 1, at::get_num_threads());
  const auto outline = [&](size_t down) {
    return whole.rows / down + whole.columns * down / threads;
  };
  int64_t down = 1;
  for (int64_t other = 2; other <= threads; ++other) {
    if (threads % other == 0 && outline(other) < outline(down)) down = other;
  }
  const int64_t across = threads / down;
  at::parallel_for(0, threads, 1, [&](int64_t first, int64_t end) {
    for (int64_t nth = first; nth < end; ++nth) {
      const size_t row = Cut(whole.rows, kProductRows, nth / across, down);
      const size_t column = Cut(whole.columns, kProductColumns, nth % across, across);
      const size_t height = Cut(whole.rows, kProductRows, nth / across + 1, down) - row;
      const size_t width = Cut(whole.columns, kProductColumns, nth % across + 1, across) - column;
      Multiply(whole.Part(row, height, column, width));
    }
  });
}

at::Tensor Times(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias) {
  // For a small batch, transposing the result costs less than transposing the weights.
  const bool swaps =
      right.stride(1) != 1 && 4 * left.size(0) <= std::min(right.size(0), right.size(1));
  const at::Tensor first = swaps ? right.t() : left;
  const at::Tensor second = swaps ? left.t() : right;
  at::Tensor out = at::empty({first.size(0), second.size(1)}, left.options());
  Product product = ProductOf(first, second, out);
  if (bias.defined() && !swaps) product.addend = {bias.const_data_ptr<float>(), 0, 1};
  MultiplyInParallel(product);
  if (!swaps) return out;
  out = out.t().contiguous();
  return bias.defined() ? out.add_(bias) : out;
}

at::Tensor Mm(const at::Tensor& left, const at::Tensor& right) {
  return AreWorthIt(left, right, 2) ? Times(left, right, {}) : at::cpu::mm(left, right);
}

at::Tensor Addmm(const at::Tensor& bias, const at::Tensor& left, const at::Tensor& right,
                 const at::Scalar& beta, const at::Scalar& alpha) {
  const bool is_usual =
      AreWorthIt(left, right, 2) && IsRowOf(bias, right.size(1)) && beta.equal(1) && alpha.equal(1);
  return is_usual ? Times(left, right, bias) : at::cpu::addmm(bias, left, right, beta, alpha);
}

at::Tensor Bmm(const at::Tensor& left, const at::Tensor& right) {
  if (!AreWorthIt(left, right, 3) || left.size(0) != right.size(0))
    return at::cpu::bmm(left, right);
  at::Tensor out = at::empty({left.size(0), left.size(1), right.size(2)}, left.options());
  MultiplyAll(out.size(0), [&, first = ProductOf(left, right, out)](int64_t i) {
    Product product = first;
    product.left.data += i * left.stride(0);
    product.right.data += i * right.stride(0);
    product.out += i * out.stride(0);
    return product;
  });
  return out;
}

}  // namespace

bool HasOwnProducts() {
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

MatrixView ViewOf(const at::Tensor& matrix) {
  return {matrix.const_data_ptr<float>(), static_cast<size_t>(matrix.stride(-2)),
          static_cast<size_t>(matrix.stride(-1))};
}

void MultiplyAll(int64_t count, absl::FunctionRef<Product(int64_t)> nth) {
  // Whole products go round for as long as every thread gets one.
  const int64_t dealt = count - count % at::get_num_threads();
  at::parallel_for(0, dealt, 1, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) Multiply(nth(i));
  });
  for (int64_t i = dealt; i < count; ++i) MultiplyInParallel(nth(i));
}

void ReplaceProducts(torch::Library& library) {
  library.impl("mm", TORCH_FN(Mm));
  library.impl("addmm", TORCH_FN(Addmm));
  library.impl("bmm", TORCH_FN(Bmm));
}

}  // namespace gradwire
