#ifndef GRADWIRE_CC_SIM_SIMULATION_H_
#define GRADWIRE_CC_SIM_SIMULATION_H_

#include <cstdint>
#include <ostream>

#include "absl/status/status.h"
#include "cc/sim/history.h"
#include "cc/sim/scenario.h"

namespace gradwire::sim {

// What came of one scenario.
struct Result {
  // OK, or the first thing that an oracle found wrong.
  absl::Status verdict;
  // Of every event's time and order, and of every worker's weights after every call.
  uint64_t digest = 0;
  History history;
};

// Runs the real workers, shards and coordinator through `scenario` in virtual time, and checks
// them. The same scenario gives the same result, in any process. If there is a `trace`, it gets a
// line for each message, call and fault. Only one thread of a program may call this.
Result Simulate(const Scenario& scenario, std::ostream* trace = nullptr);

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_SIMULATION_H_
