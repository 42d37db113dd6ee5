#ifndef GRADWIRE_CC_CHECKPOINT_FLATTENER_H_
#define GRADWIRE_CC_CHECKPOINT_FLATTENER_H_

#include <ATen/core/Tensor.h>

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/tensor/tensor_map.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {

// Turns any checkpoint into that of a worker that trains alone, a part at a time.
// Changes of the weights that were not yet sent are added to them. Memories,
// residuals of gradients, the compression's averages and the outer optimizer's state are dropped.
// State that does not fit the model is DataLoss. Not safe for concurrent use.
class Flattener {
 public:
  // The result has the random state and the position in the data of this worker.
  Flattener(proto::RunState run, int rank) : result_{std::move(run), {}}, rank_(rank) {}

  // The model's part comes first. Throws what ATen does.
  absl::Status Add(const std::string& part, TensorMap tensors);

  Checkpoint Finish() &&;

 private:
  absl::Status AddShard(const TensorMap& tensors);
  absl::Status AddWorker(const std::string& part, const TensorMap& tensors);
  // The model's part has the only value of such a buffer.
  bool IsReshaped(const std::string& name) const;
  // Returns a tensor like the parameter, in the type that it is updated in.
  absl::StatusOr<at::Tensor> Entry(TensorMap& map, const std::string& key,
                                   const std::string& parameter);

  Checkpoint result_;
  const int rank_;
  TensorMap shared_;
  TensorMap unsent_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CHECKPOINT_FLATTENER_H_
