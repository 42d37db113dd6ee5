#ifndef GRADWIRE_TOOLS_BENCH_TRAINING_TRAINING_H_
#define GRADWIRE_TOOLS_BENCH_TRAINING_TRAINING_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "cc/optim/optimizer.h"
#include "cc/worker/parameter_server.h"
#include "cc/worker/run_options.h"
#include "tools/bench/training/tasks.h"

namespace gradwire::bench {

// How a task is learnt. The defaults are those of the Fashion-MNIST trial.
struct Training {
  int64_t epochs = 4;
  // Over all the workers, which take equal parts of it.
  int64_t batch = 256;
  Optimizer optimizer = {Adam{}};
  // It falls to zero along a cosine.
  double rate = 0.001;
  // Its seed also decides the starting weights and the order of the data.
  RunOptions options;
  // If set, training stops after so many steps.
  int64_t most_steps = 0;
};

struct Outcome {
  // On the test examples, after the last exchange. Only the first worker has it.
  double accuracy = 0;
  // Spent on steps and the last exchange, and not on joining.
  double seconds = 0;
  ParameterServer::Progress progress;
  // What each step took, with its forward and backward passes.
  std::vector<double> step_seconds;
  // Up and down, without the last exchange.
  uint64_t last_step_bytes = 0;
};

// Trains as the worker that `training.options.cluster` names.
absl::StatusOr<Outcome> Train(const Training& training, const Task& task);

// Trains with so many workers in this process, and returns the first one's outcome.
absl::StatusOr<Outcome> TrainInProcess(const Training& training, const Task& task, int workers);

}  // namespace gradwire::bench

#endif  // GRADWIRE_TOOLS_BENCH_TRAINING_TRAINING_H_
