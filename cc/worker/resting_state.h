#ifndef GRADWIRE_CC_WORKER_RESTING_STATE_H_
#define GRADWIRE_CC_WORKER_RESTING_STATE_H_

#include <optional>
#include <vector>

#include "cc/local/model_tensor.h"
#include "cc/local/step_boundary.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {

// A worker as its last step left it, for a summons that comes while its program does something
// else. A forward pass may be changing the buffers then, so it has their marked copies in their
// place. Not safe for concurrent use.
class RestingState {
 public:
  // Keeps a reference to each tensor that has no marked copy.
  void Remember(ModelSpan model, const StepBoundary& boundary);

  // Returns nothing if it has no model, or Java has freed a parameter's memory.
  std::optional<std::vector<ModelTensor>> Model(const StepBoundary& boundary) const;

  // What a checkpoint would hold besides tensors. It is unset between a step and its record.
  std::optional<proto::RunState> state;

 private:
  std::optional<std::vector<ModelTensor>> model_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_RESTING_STATE_H_
