#include "cc/testing/tensors.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

namespace gradwire::testing {

at::Tensor Floats(const std::vector<float>& values) { return at::tensor(at::ArrayRef(values)); }

at::Tensor Random(at::IntArrayRef shape, uint64_t seed) {
  return at::randn(shape, at::detail::createCPUGenerator(seed));
}

at::Tensor Trainable(const at::Tensor& value, const at::Tensor& gradient) {
  at::Tensor weight = value.detach().clone().requires_grad_();
  if (gradient.defined()) weight.mutable_grad() = gradient.clone();
  return weight;
}

at::Tensor Strided(const at::Tensor& values) {
  return at::zeros({values.numel(), 2}, values.options()).select(1, 0).copy_(values);
}

::testing::AssertionResult Near(const at::Tensor& actual, const at::Tensor& expected,
                                double tolerance) {
  if (actual.sizes() != expected.sizes()) {
    return ::testing::AssertionFailure()
           << c10::str("the shape is ", actual.sizes(), ", not ", expected.sizes());
  }
  const auto doubles = [](const at::Tensor& tensor) {
    return tensor.detach().cpu().to_dense().to(at::kDouble).contiguous();
  };
  const at::Tensor actual_values = doubles(actual);
  const at::Tensor expected_values = doubles(expected);
  const auto* got = actual_values.const_data_ptr<double>();
  const auto* want = expected_values.const_data_ptr<double>();
  for (int64_t i = 0; i < actual.numel(); ++i) {
    if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
    if (std::isfinite(want[i]) &&
        std::abs(got[i] - want[i]) <= tolerance * std::max(1.0, std::abs(want[i])))
      continue;
    return ::testing::AssertionFailure() << "element " << i << " of " << actual.numel() << " is "
                                         << got[i] << ", not " << want[i];
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult AllZero(const at::Tensor& actual) {
  return Equal(actual, at::zeros(actual.sizes()));
}

}  // namespace gradwire::testing
