#ifndef GRADWIRE_CC_SIM_STAGE_H_
#define GRADWIRE_CC_SIM_STAGE_H_

#include "cc/sim/history.h"
#include "cc/sim/scenario.h"
#include "cc/sim/trace.h"

namespace gradwire::sim {

// Starts the scenario's servers and workers, and deals out its faults. If any worker has not
// finished once all have ended, it mends everything and starts all of them once more, as
// `gradwire launch --restarts 1` would. The same scenario gives the same history and trace.
History Play(const Scenario& scenario, Trace& trace);

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_STAGE_H_
