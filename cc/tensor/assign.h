#ifndef GRADWIRE_CC_TENSOR_ASSIGN_H_
#define GRADWIRE_CC_TENSOR_ASSIGN_H_

// Giving values to a model's tensors, whatever their form. The functions throw what ATen throws.

#include <ATen/core/Tensor.h>

#include "absl/types/span.h"

namespace gradwire {

struct Assignment {
  at::Tensor target;
  at::Tensor value;
};

// Whether two dense tensors have one shape, one type and the same bits. A NaN equals itself.
bool SameBits(const at::Tensor& a, const at::Tensor& b);

// Leaves each target equal to its value, unseen by autograd. It writes in place where it can, so
// that views stay views. A target gets new memory if it has another shape or type, if its
// elements share memory, or if a later target would overwrite it.
void AssignAll(absl::Span<const Assignment> assignments);

// Makes the float32 `master` of a narrower weight follow the elements that the program has
// written: those that it no longer rounds to.
void FollowWeight(const at::Tensor& weight, const at::Tensor& master);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_ASSIGN_H_
