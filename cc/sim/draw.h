#ifndef GRADWIRE_CC_SIM_DRAW_H_
#define GRADWIRE_CC_SIM_DRAW_H_

#include <cstdint>

#include "cc/sim/scenario.h"

namespace gradwire::sim {

// Returns the scenario of a seed. The odd ones have two copies. A new option or fault joins the
// simulation here.
Scenario DrawScenario(uint64_t seed);

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_DRAW_H_
