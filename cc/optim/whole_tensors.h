#ifndef GRADWIRE_CC_OPTIM_WHOLE_TENSORS_H_
#define GRADWIRE_CC_OPTIM_WHOLE_TENSORS_H_

#include <ATen/core/Tensor.h>

#include "cc/optim/optimizer.h"

namespace gradwire {

// For an optimizer that IsWhole: returns what to take from `weight`, given the `direction` that its
// formula has made. That has the weight's shape and type, and may be overwritten. It waits for no
// device. For float32 on the host, the bits do not depend on the number of threads. Throws what
// ATen throws.
at::Tensor WholeChange(const Optimizer& optimizer, double rate, const at::Tensor& weight,
                       const at::Tensor& direction);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_WHOLE_TENSORS_H_
