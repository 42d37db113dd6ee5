#ifndef GRADWIRE_CC_SIM_DIALING_H_
#define GRADWIRE_CC_SIM_DIALING_H_

#include "cc/client/cluster.h"
#include "cc/sim/fabric.h"
#include "cc/sim/world.h"

namespace gradwire::sim {

// Has the worker of `cluster` run in `process` and call over `fabric`. It is the simulation's
// UseGrpc: a worker with no dedicated servers hosts one, and calls have cc/rpc's deadlines.
void UseFabric(Cluster& cluster, Fabric& fabric, Process& process);

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_DIALING_H_
