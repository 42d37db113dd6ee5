#ifndef GRADWIRE_CC_SIM_SERVING_H_
#define GRADWIRE_CC_SIM_SERVING_H_

#include <memory>
#include <string>

#include "absl/time/time.h"
#include "cc/server/server.h"
#include "cc/sim/fabric.h"
#include "cc/sim/world.h"

namespace gradwire::sim {

// Starts a real Server in `process`, which takes the calls to `address` until that is closed. The
// real time that its coordinator spends on requests is added to `coordinator_time`, if that is
// given. Nothing in the simulation reads it.
std::shared_ptr<Server> Serve(Fabric& fabric, Process& process, const std::string& address,
                              absl::Duration* coordinator_time = nullptr);

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_SERVING_H_
