// Measures a step of a simulated job, as cc/sim/step_cost.h describes.
//
//   simulated_worker WORKERS STALENESS
//
// It answers each line of input with one run's figures: the messages that a worker sends and
// receives, and their bytes; the same four for the coordinator; and the coordinator's milliseconds.

#include <iostream>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "cc/sim/step_cost.h"

int main(int argc, char** argv) {
  gradwire::sim::MeasuredJob job;
  if (argc != 3 || !absl::SimpleAtoi(argv[1], &job.workers) || job.workers < 1 ||
      !absl::SimpleAtoi(argv[2], &job.staleness)) {
    std::cerr << "usage: simulated_worker WORKERS STALENESS\n";
    return 2;
  }
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<gradwire::sim::StepCost> cost = gradwire::sim::MeasureStep(job);
    if (!cost.ok()) {
      std::cerr << cost.status() << '\n';
      return 1;
    }
    for (const auto& each : {cost->worker, cost->coordinator}) {
      std::cout << absl::StrFormat("%.1f %.1f %.1f %.1f ", each.messages_sent,
                                   each.messages_received, each.bytes_sent, each.bytes_received);
    }
    std::cout << absl::ToDoubleMilliseconds(cost->coordinator_time) << '\n' << std::flush;
  }
  return 0;
}
