#ifndef GRADWIRE_CC_OPTIM_FORMULAS_TORCH_ADAM_W_H_
#define GRADWIRE_CC_OPTIM_FORMULAS_TORCH_ADAM_W_H_

#include "cc/optim/formulas/adam.h"

namespace gradwire {

// torch.optim.AdamW.
using TorchAdamW = BasicAdam</*kDecoupled=*/true, /*kLikeTorch=*/true>;

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULAS_TORCH_ADAM_W_H_
