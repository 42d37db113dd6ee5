#ifndef GRADWIRE_CC_SIM_STEP_COST_H_
#define GRADWIRE_CC_SIM_STEP_COST_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace gradwire::sim {

// What one step of a running job costs, heartbeats included. Bytes are those of the messages
// themselves, with no framing.
struct StepCost {
  struct Traffic {
    double messages_sent = 0;
    double messages_received = 0;
    double bytes_sent = 0;
    double bytes_received = 0;
  };

  // Each is the most that any worker had.
  Traffic worker;
  Traffic coordinator;
  // The real time in which it parses requests, serves them, and hands its replies to the network.
  // This alone differs from one run to the next.
  absl::Duration coordinator_time;
};

// The job that is measured. It has four tensors of 256 numbers and dense gradients, so that the
// protocol's own bytes show. Each step begins on a beat of 100 ms, on a network with no faults.
struct MeasuredJob {
  int workers = 8;
  int servers = 4;
  int64_t staleness = 0;
  // It takes the mean of so many steps, after a few that it does not count.
  int steps = 10;
};

// Runs the real workers, shards and coordinator under the simulation.
absl::StatusOr<StepCost> MeasureStep(const MeasuredJob& job);

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_STEP_COST_H_
