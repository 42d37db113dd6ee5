// An adaptive optimizer divides by the size of its gradients, noise included. A worker that runs
// one on its own small batch therefore steps less far than it would on the batch of all the
// workers. Its pace is the factor on its rate that makes up for that.

#ifndef GRADWIRE_CC_OPTIM_PACE_H_
#define GRADWIRE_CC_OPTIM_PACE_H_

#include "cc/optim/optimizer.h"

namespace gradwire {

bool TakesPace(const Optimizer& optimizer);

// What the weight decay must be multiplied by, so that a pace leaves its effect as it is.
double DecayAtPace(const Optimizer& optimizer, double pace);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_PACE_H_
