#ifndef GRADWIRE_CC_RPC_ENVIRONMENT_TORCHRUN_H_
#define GRADWIRE_CC_RPC_ENVIRONMENT_TORCHRUN_H_

#include <string>

#include "cc/rpc/address.h"

namespace gradwire {

// Returns the port at which worker 0 of a torchrun job listens. That is the one after the
// `store`'s or, if worker 0 finds it taken, a free one. Worker 0 leaves its choice in torchrun's
// store, where it stands for the whole `run`, and the other ranks wait for it there.
int TorchrunPort(const Address& store, const std::string& run, int rank);

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_ENVIRONMENT_TORCHRUN_H_
