#ifndef GRADWIRE_CC_SIM_TRAINER_H_
#define GRADWIRE_CC_SIM_TRAINER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/base/file_system.h"
#include "cc/client/cluster.h"

namespace gradwire::sim {

// A model's tensors, all of one size, joined in order.
using Values = std::vector<float>;

// How a job trains, apart from its Cluster.
struct Recipe {
  int tensors = 3;
  int tensor_size = 256;
  // Otherwise it is SGD at the rate 1, which adds up the negated gradients exactly.
  bool adam = false;
  std::string compression;
  std::optional<double> clip_global_norm;
  // As in CheckpointOptions. Without it there are no checkpoints.
  std::optional<int64_t> checkpoint_every;
};

// A real ParameterServer and its model, behind plain numbers, so that no other file of the
// simulation has to compile LibTorch's headers. Steps that are not finite are skipped. Each
// function is ParameterServer's own, and so is what the destructor does.
class Trainer {
 public:
  // `files` may be null if there are no checkpoints.
  static absl::StatusOr<std::unique_ptr<Trainer>> Create(const Recipe& recipe,
                                                         const Cluster& cluster, FileSystem* files,
                                                         const Values& weights);
  ~Trainer();

  absl::Status Resume();
  absl::Status Step(const Values& gradients);
  absl::StatusOr<std::map<int, std::string>> AllGather(std::string bytes);
  absl::Status SaveCheckpoint();
  absl::Status Stop();
  absl::Status Finish();

  Values weights() const;
  // The steps that the run has taken, and those that it has skipped.
  int steps() const;
  int skipped_steps() const;
  std::string choice() const;

 private:
  struct State;

  explicit Trainer(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

// Leaves LibTorch no thread and no random state of its own. Each run starts with it.
void PinLibTorch();

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_TRAINER_H_
