#ifndef GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_TRAINING_H_
#define GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_TRAINING_H_

#include <cstdint>

#include "absl/status/status.h"
#include "cc/federated/federated_client.h"
#include "tools/bench/training/federated_data.h"

namespace gradwire::bench {

// What a client does about the labels that it lacks.
enum class Masks : uint8_t {
  kNone,
  // Its loss leaves them out, and it writes only the rows of its own.
  kHard,
  // Its loss lowers their scores by 2.
  kSoft,
};

// How a simulated client trains.
struct LocalTraining {
  Masks masks = Masks::kHard;
  // The last layer's inputs are divided by its rate.
  bool scaler = true;
  // It reports its samples times its rate, for a server that weights replies by samples.
  bool weight_by_rate = false;
};

// Trains the task's sub-model for one epoch by SGD, with gradients clipped to the norm 1, and fills
// in the task's reply.
absl::Status TrainClient(const ClientData& data, const LocalTraining& how, ClientTask& task);

}  // namespace gradwire::bench

#endif  // GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_TRAINING_H_
