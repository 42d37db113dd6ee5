#ifndef GRADWIRE_CC_LOCAL_REPLICAS_H_
#define GRADWIRE_CC_LOCAL_REPLICAS_H_

#include <ATen/core/Tensor.h>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cc/local/push.h"
#include "cc/optim/update.h"
#include "cc/tensor/kinds.h"

namespace gradwire {

// The copies of one parameter, and their gradients, during one step.
struct Replicas {
  using Tensors = absl::InlinedVector<at::Tensor, 1>;

  // Takes the tensors of a step. With no `given_gradients`, the gradients are
  // what the weights' `.grad` hold now. Returns InvalidArgument unless the
  // weights are writable, dense, floating and alike, and the gradients are
  // floating, dense or sparse COO, and of the same shape.
  absl::Status Assign(TensorSpan given_weights, TensorSpan given_gradients,
                      Clearing clearing = Clearing::kZero);

  // Makes the replicas of `other`, which has the same shape, replicas of this.
  void Merge(const Replicas& other);

  // Whether nothing will read `sum` after the step: it is a temporary, or a `.grad` to be cleared.
  bool IsSumDisposable() const;

  // Lets go of the tensors, and keeps the room for the next step's.
  void Release();

  // The first one is the parameter's value; the others are overwritten.
  Tensors weights;
  // What the step sums.
  Tensors gradients;
  // The weights' own `.grad`, which the step clears.
  Tensors own_gradients;
  // The weights whose `.grad` the step drops.
  Tensors releasing;
  // The weights whose `.grad` has its memory in common with some other tensor.
  Tensors sharing;
  // Set by SumGradients. It may be one of `gradients`.
  at::Tensor sum;
};

// The functions below use ATen operators, and throw what those throw. The
// caller must have turned autograd off.

// Whether `weight` has a `.grad` or, if `other_than_zeros`, one that a step would use.
bool HasGradient(const at::Tensor& weight, bool other_than_zeros);

// Sums each parameter's gradients in order, into a dense tensor on the device of its first weight.
// That has the weight's ComputeType, but a device's only gradient may keep the weight's type. On a
// device the sum may be left in the first `.grad` and the others zeroed, which keeps their total.
void SumGradients(absl::Span<Replicas* const> parameters);

// Copies each parameter's first weight to its others.
void BroadcastWeights(absl::Span<Replicas* const> parameters);

// Zeroes the weights' `.grad`.
void ClearGradients(absl::Span<Replicas* const> parameters);

// Drops the `.grad` of the weights that are `releasing`.
void ReleaseGradients(absl::Span<const Replicas> parameters, Clearing clearing);

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_REPLICAS_H_
