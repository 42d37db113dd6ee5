#ifndef GRADWIRE_CC_OPTIM_UPDATE_H_
#define GRADWIRE_CC_OPTIM_UPDATE_H_

#include "cc/tensor/kinds.h"

namespace gradwire {

// The tensors that an update of one parameter reads and writes. All have the
// same shape.
struct Update {
  double rate = 0;
  // Summed in order. None at all is a gradient of zero.
  TensorSpan gradients;
  // The first is read, and all are written.
  TensorSpan weights;
  // Set to zero.
  TensorSpan cleared;
  // Whether an update that is applied, or that skips itself, may overwrite the gradients.
  bool disposable = false;
  // If set, the distinct ids of the only rows to update. The one gradient then has just those.
  const at::Tensor* rows = nullptr;
};

// What a device has decided about a step, and the host need not know. Each is a scalar on a device,
// or undefined if it would change nothing.
struct Gate {
  // Starts to copy both to `device`.
  Gate On(at::Device device) const {
    const auto copy = [&](const at::Tensor& each) {
      return each.defined() ? each.to(device, each.scalar_type(), /*non_blocking=*/true) : each;
    };
    return {copy(skip), copy(factor)};
  }

  // A float32. If it is 1 and not 0, the step changes no weight and no state.
  at::Tensor skip;
  // A float64 that multiplies the gradients.
  at::Tensor factor;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_UPDATE_H_
