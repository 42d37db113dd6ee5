#ifndef GRADWIRE_CC_SIM_PROMISES_H_
#define GRADWIRE_CC_SIM_PROMISES_H_

#include "absl/status/status.h"
#include "cc/sim/history.h"
#include "cc/sim/scenario.h"

namespace gradwire::sim {

// Returns the first call that hung, was late, or failed where Scenario::Promise says that it may
// not. It also checks what gatherings return, and that only a NaN has a step skipped.
absl::Status CheckPromises(const Scenario& scenario, const History& history);

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_PROMISES_H_
