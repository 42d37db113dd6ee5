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
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_UPDATE_H_
