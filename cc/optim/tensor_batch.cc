#include "cc/optim/tensor_batch.h"

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_clamp_max.h>
#include <ATen/ops/_foreach_clamp_min.h>
#include <ATen/ops/_foreach_div.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_sqrt.h>
#include <ATen/ops/_foreach_sub.h>

namespace gradwire {

TensorBatch operator+(const TensorBatch& a, const TensorBatch& b) {
  return {at::_foreach_add(a.tensors, b.tensors)};
}

TensorBatch operator-(const TensorBatch& a, const TensorBatch& b) {
  return {at::_foreach_sub(a.tensors, b.tensors)};
}

TensorBatch operator*(const TensorBatch& a, const TensorBatch& b) {
  return {at::_foreach_mul(a.tensors, b.tensors)};
}

TensorBatch operator/(const TensorBatch& a, const TensorBatch& b) {
  return {at::_foreach_div(a.tensors, b.tensors)};
}

TensorBatch operator+(const TensorBatch& a, double b) { return {at::_foreach_add(a.tensors, b)}; }

TensorBatch operator*(double a, const TensorBatch& b) { return {at::_foreach_mul(b.tensors, a)}; }

void operator+=(TensorBatch& a, const TensorBatch& b) { at::_foreach_add_(a.tensors, b.tensors); }

void operator-=(TensorBatch& a, const TensorBatch& b) { at::_foreach_sub_(a.tensors, b.tensors); }

void operator*=(TensorBatch& a, double b) { at::_foreach_mul_(a.tensors, b); }

TensorBatch Sqrt(const TensorBatch& a) { return {at::_foreach_sqrt(a.tensors)}; }

TensorBatch AtLeast(const TensorBatch& a, double bound) {
  return {at::_foreach_clamp_min(a.tensors, bound)};
}

TensorBatch AtMost(const TensorBatch& a, double bound) {
  return {at::_foreach_clamp_max(a.tensors, bound)};
}

}  // namespace gradwire
