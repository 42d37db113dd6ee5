#ifndef GRADWIRE_CC_TESTING_TENSORS_H_
#define GRADWIRE_CC_TESTING_TENSORS_H_

#include <ATen/core/Tensor.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

namespace gradwire::testing {

// A float32 vector.
at::Tensor Floats(const std::vector<float>& values);

// Normal float32 numbers that depend on `seed` alone.
at::Tensor Random(at::IntArrayRef shape, uint64_t seed);

// A copy of `value` that requires gradients, with a copy of `gradient`, if any.
at::Tensor Trainable(const at::Tensor& value, const at::Tensor& gradient = {});

// A copy of the vector `values` that has a gap after each element.
at::Tensor Strided(const at::Tensor& values);

// Whether the shapes agree and, on the host and in float64, each element is
// within `tolerance` times max(1, |expected|). NaN equals NaN.
::testing::AssertionResult Near(const at::Tensor& actual, const at::Tensor& expected,
                                double tolerance);

inline ::testing::AssertionResult Equal(const at::Tensor& actual, const at::Tensor& expected) {
  return Near(actual, expected, 0);
}

::testing::AssertionResult AllZero(const at::Tensor& actual);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_TENSORS_H_
