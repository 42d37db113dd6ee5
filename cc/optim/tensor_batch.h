#ifndef GRADWIRE_CC_OPTIM_TENSOR_BATCH_H_
#define GRADWIRE_CC_OPTIM_TENSOR_BATCH_H_

#include <ATen/core/Tensor.h>

#include <vector>

namespace gradwire {

// Tensors of one type on one device, with the arithmetic that formulas are
// written in. Each operation is one of ATen's _foreach operators, and throws
// what that throws. A copy refers to the same tensors.
struct TensorBatch {
  std::vector<at::Tensor> tensors;
  // If this is defined, it is as in Gate, and an assignment that is skipped does nothing.
  at::Tensor skip;
};

TensorBatch operator+(const TensorBatch& a, const TensorBatch& b);
TensorBatch operator-(const TensorBatch& a, const TensorBatch& b);
TensorBatch operator*(const TensorBatch& a, const TensorBatch& b);
TensorBatch operator/(const TensorBatch& a, const TensorBatch& b);
TensorBatch operator+(const TensorBatch& a, double b);
TensorBatch operator*(double a, const TensorBatch& b);
void operator+=(TensorBatch& a, const TensorBatch& b);
void operator-=(TensorBatch& a, const TensorBatch& b);
void operator*=(TensorBatch& a, double b);
TensorBatch Sqrt(const TensorBatch& a);
TensorBatch Sign(const TensorBatch& a);
TensorBatch AtLeast(const TensorBatch& a, double bound);
TensorBatch AtMost(const TensorBatch& a, double bound);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_TENSOR_BATCH_H_
