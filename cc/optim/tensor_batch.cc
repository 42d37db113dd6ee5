#include "cc/optim/tensor_batch.h"

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_clamp_max.h>
#include <ATen/ops/_foreach_clamp_min.h>
#include <ATen/ops/_foreach_div.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_sign.h>
#include <ATen/ops/_foreach_sqrt.h>
#include <ATen/ops/_foreach_sub.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/full.h>

namespace gradwire {
namespace {

// Of the operators on lists, only the fused optimizers can skip themselves. Plain SGD subtracts.
void SubtractUnlessSkipped(TensorBatch& a, double factor, const TensorBatch& b) {
  at::_fused_sgd_(a.tensors, b.tensors, {}, /*weight_decay=*/0, /*momentum=*/0, factor,
                  /*dampening=*/0, /*nesterov=*/false, /*maximize=*/false, /*is_first_step=*/false,
                  /*grad_scale=*/{}, a.skip);
}

}  // namespace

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

void operator+=(TensorBatch& a, const TensorBatch& b) {
  a.skip.defined() ? SubtractUnlessSkipped(a, -1, b) : at::_foreach_add_(a.tensors, b.tensors);
}

void operator-=(TensorBatch& a, const TensorBatch& b) {
  a.skip.defined() ? SubtractUnlessSkipped(a, 1, b) : at::_foreach_sub_(a.tensors, b.tensors);
}

void operator*=(TensorBatch& a, double b) {
  if (a.skip.defined()) {
    at::_foreach_mul_(a.tensors,
                      at::full({}, b, a.tensors[0].options()).masked_fill_(a.skip.ne(0), 1));
  } else {
    at::_foreach_mul_(a.tensors, b);
  }
}

TensorBatch Sqrt(const TensorBatch& a) { return {at::_foreach_sqrt(a.tensors)}; }

TensorBatch Sign(const TensorBatch& a) { return {at::_foreach_sign(a.tensors)}; }

TensorBatch AtLeast(const TensorBatch& a, double bound) {
  return {at::_foreach_clamp_min(a.tensors, bound)};
}

TensorBatch AtMost(const TensorBatch& a, double bound) {
  return {at::_foreach_clamp_max(a.tensors, bound)};
}

}  // namespace gradwire
