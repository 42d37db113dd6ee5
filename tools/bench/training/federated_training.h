#ifndef GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_TRAINING_H_
#define GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_TRAINING_H_

#include "absl/status/status.h"
#include "cc/federated/federated_client.h"
#include "tools/bench/training/federated_data.h"

namespace gradwire::bench {

// How a simulated client trains.
struct LocalTraining {
  // Its loss leaves out the labels that it lacks, and it writes only the rows of its own.
  bool masks = true;
  // The last layer's inputs are divided by its rate.
  bool scaler = true;
};

// Trains the task's sub-model for one epoch by SGD, with gradients clipped to the norm 1, and fills
// in the task's reply.
absl::Status TrainClient(const ClientData& data, const LocalTraining& how, ClientTask& task);

}  // namespace gradwire::bench

#endif  // GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_TRAINING_H_
