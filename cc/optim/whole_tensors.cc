#include "cc/optim/whole_tensors.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <variant>

#include "cc/kernels/multiply.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/square_sums.h"

namespace gradwire {
namespace {

// A float64 scalar on the tensor's device.
at::Tensor Norm(const at::Tensor& values) {
  if (!values.is_cpu()) return at::linalg_vector_norm(values, 2, std::nullopt, false, at::kDouble);
  const at::Tensor dense = values.contiguous();
  SquareSums squares;
  squares.Add({&dense, 1});
  return at::scalar_tensor(std::sqrt(squares.Run()[0]), at::kDouble);
}

// MKL's bits depend on the threads, and mixed precision may have replaced it.
at::Tensor Times(const at::Tensor& left, const at::Tensor& right) {
  if (!left.is_cpu() || left.scalar_type() != at::kFloat) return left.mm(right);
  at::Tensor out = at::empty({left.size(0), right.size(1)}, left.options());
  const auto view = [](const at::Tensor& matrix) {
    return MatrixView{matrix.const_data_ptr<float>(), static_cast<size_t>(matrix.stride(0)),
                      static_cast<size_t>(matrix.stride(1))};
  };
  const auto columns = static_cast<size_t>(out.size(1));
  const Product whole{0,          columns,     static_cast<size_t>(left.size(1)),
                      view(left), view(right), out.mutable_data_ptr<float>(),
                      columns};
  at::parallel_for(0, out.size(0), 8 * kProductRows, [&](size_t first, size_t end) {
    Multiply(whole.Part(first, end - first, 0, columns));
  });
  return out;
}

// Five Newton-Schulz steps, which bring the singular values near 1. CUDA takes them in bfloat16.
at::Tensor Orthogonalized(const at::Tensor& matrix) {
  const bool is_tall = matrix.size(0) > matrix.size(1);
  at::Tensor x = (is_tall ? matrix.t() : matrix).div(Norm(matrix).clamp_min(1e-7));
  if (x.is_cuda() && x.scalar_type() == at::kFloat) x = x.to(at::kBFloat16);
  for (int i = 0; i < 5; ++i) {
    const at::Tensor gram = Times(x, x.t());
    const at::Tensor factor = Times(gram, gram).mul_(2.0315).add_(gram.mul(-4.7750));
    factor.diagonal().add_(3.4445);
    x = Times(factor, x);
  }
  return (is_tall ? x.t() : x).to(matrix.scalar_type());
}

struct Change {
  at::Tensor operator()(const Lamb& /*lamb*/) const {
    const at::Tensor size = Norm(weight);
    const at::Tensor length = Norm(direction);
    const at::Tensor ratio = size.div(length).masked_fill_(size.eq(0).logical_or(length.eq(0)), 1);
    return direction.mul_(ratio.mul_(rate));
  }

  // A convolution is a matrix with a row for each of its outputs.
  at::Tensor operator()(const Muon& muon) const {
    const at::Tensor matrix = direction.reshape({direction.dim() > 0 ? direction.size(0) : 1, -1});
    const auto rows = static_cast<double>(matrix.size(0));
    const auto columns = static_cast<double>(matrix.size(1));
    const double scale = muon.match_adam ? 0.2 * std::sqrt(std::max(rows, columns))
                                         : std::sqrt(std::max(1.0, rows / columns));
    const at::Tensor change = Orthogonalized(matrix).mul_(rate * scale).reshape(weight.sizes());
    return weight_decay == 0 ? change : change.add_(weight.mul(rate * weight_decay));
  }

  template <class Elementwise>
  at::Tensor operator()(const Elementwise& /*algorithm*/) const {
    throw std::logic_error("an optimizer that needs whole tensors has no Change");
  }

  double rate;
  double weight_decay;
  const at::Tensor& weight;
  const at::Tensor& direction;
};

}  // namespace

at::Tensor WholeChange(const Optimizer& optimizer, double rate, const at::Tensor& weight,
                       const at::Tensor& direction) {
  return std::visit(Change{rate, optimizer.weight_decay, weight, direction}, optimizer.algorithm);
}

}  // namespace gradwire
