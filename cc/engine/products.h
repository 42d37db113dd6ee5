#ifndef GRADWIRE_CC_ENGINE_PRODUCTS_H_
#define GRADWIRE_CC_ENGINE_PRODUCTS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "cc/kernels/multiply.h"

namespace gradwire {

// Whether Gradwire's products are the faster on this processor. LibTorch's are tuned for Intel's.
bool HasOwnProducts();

// With a shorter side, most of each tile would be padding.
inline constexpr int64_t kShortestSide = 16;

// Views the last two axes, at the start of any others.
MatrixView ViewOf(const at::Tensor& matrix);

// Computes `count` products on all threads.
void MultiplyAll(int64_t count, absl::FunctionRef<Product(int64_t)> nth);

}  // namespace gradwire

#endif  // GRADWIRE_CC_ENGINE_PRODUCTS_H_
