#ifndef GRADWIRE_CC_OPTIM_FORMULAS_ADAM_W_H_
#define GRADWIRE_CC_OPTIM_FORMULAS_ADAM_W_H_

#include "cc/optim/formulas/adam.h"

namespace gradwire {

// Adam with decoupled weight decay (Loshchilov and Hutter, 2019).
using AdamW = BasicAdam<true>;

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FORMULAS_ADAM_W_H_
