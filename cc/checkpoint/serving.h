// Uses a run's checkpoints from outside the run. A `path` is a run's folder, where it means the
// newest good checkpoint; the folder "best" within that; or a single checkpoint. Errors name it.

#ifndef GRADWIRE_CC_CHECKPOINT_SERVING_H_
#define GRADWIRE_CC_CHECKPOINT_SERVING_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/base/file_system.h"
#include "cc/tensor/named_tensors.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// Which of a checkpoint's weights are wanted, under what names, and from where.
struct WeightChoice {
  // The moving averages, where the run keeps them. It is an error if it keeps none.
  bool ema = false;
  // Takes only the names that start so, and leaves that start out.
  std::string prefix;
  // Leaves out what DJL's blocks have put before the names of a TorchScript module.
  bool module_names = false;
  // What has the checkpoint. CheckpointFiles gives those of a cluster's file server.
  FileSystem* files = &FileSystem::Posix();
};

// Returns the weights and buffers. A job's include what its workers had not yet sent. A
// table's rows are under its name, and their ids under that name and ".ids".
absl::StatusOr<TensorMap> ReadWeights(const std::string& path, const WeightChoice& choice = {});

// Atomically writes them to this machine's `file` as safetensors, which Hugging Face's loaders
// read.
absl::Status ExportWeights(const std::string& path, const std::string& file,
                           const WeightChoice& choice = {});

// Gives each of a model's tensors its value, in the type that it has, and each of its tables its
// rows. If one is missing, or a parameter has another shape, it returns FailedPrecondition and
// changes nothing.
absl::Status LoadWeights(const std::string& path, const TensorMap& parameters,
                         const TensorMap& buffers, const WeightChoice& choice);

// The same for a torch::nn::Module or a TorchScript module.
template <class Module>
absl::Status LoadWeights(const std::string& path, const Module& module,
                         const WeightChoice& choice = {}) {
  return LoadWeights(path, ToMap(module.named_parameters()), ToMap(module.named_buffers()), choice);
}

// Returns the steps of the checkpoints in a run's folder, the newest first, and last the best
// one's.
absl::StatusOr<std::vector<int64_t>> CheckpointSteps(const std::string& folder,
                                                     FileSystem& files = FileSystem::Posix());

// Has the run in `folder` resume from its checkpoint of `step`, by making a copy of that the
// newest. It removes nothing. Returns Unavailable if the run is open, and NotFound for another
// step.
absl::Status GoBack(const std::string& folder, int64_t step,
                    FileSystem& files = FileSystem::Posix());

}  // namespace gradwire

#endif  // GRADWIRE_CC_CHECKPOINT_SERVING_H_
