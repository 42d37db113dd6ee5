#ifndef GRADWIRE_CC_OPTIM_FORMULAS_TORCH_ADAM_H_
#define GRADWIRE_CC_OPTIM_FORMULAS_TORCH_ADAM_H_

#include "cc/optim/formulas/adam.h"

namespace gradwire {

// torch.optim.Adam.
using TorchAdam = BasicAdam</*kDecoupled=*/false, /*kLikeTorch=*/true>;

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULAS_TORCH_ADAM_H_
