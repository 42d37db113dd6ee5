#ifndef GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_TRIAL_H_
#define GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_TRIAL_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "tools/bench/training/federated_training.h"
#include "tools/bench/training/images.h"

namespace gradwire::bench {

// One simulated federation.
struct Trial {
  // Fields of a proto::Federation, as text. Unless they say otherwise, all the clients take part,
  // 10 in a round, and the learning rate falls to a fifth after 60% and after 85% of the rounds.
  std::string settings;
  LocalTraining local;
  // Of the global model's first stage.
  int64_t channels = 16;
  // The data is dealt to so many, whether or not they all take part.
  int64_t clients = 100;
  int64_t images_each = 100;
  int64_t rounds = 200;
  // The norms are calibrated on the clients from this one on.
  int64_t first_calibrating = 0;
  // Of the deal, the first weights and the server's draws.
  uint64_t seed = 0;
};

// Runs it on the images of ReadPooledImages, and returns the last global model's accuracy on the
// test set, in percent. The norms are calibrated on a tenth of clients' images.
absl::StatusOr<double> RunTrial(const ImageSet& images, const Trial& trial);

}  // namespace gradwire::bench

#endif  // GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_TRIAL_H_
