// Runs an optimizer on what a shard holds, on the calling thread. The functions throw for want of
// memory.

#ifndef GRADWIRE_CC_ALGORITHM_PART_UPDATE_H_
#define GRADWIRE_CC_ALGORITHM_PART_UPDATE_H_

#include <cstdint>

#include "absl/types/span.h"
#include "cc/algorithm/shard_end.h"
#include "cc/optim/optimizer.h"
#include "cc/tensor/reals.h"

namespace gradwire {

// The settings of one update.
struct PartUpdate {
  // Updates `weights`, which are the part's or a copy, by the sum of `gradients`. The part starts
  // at element `first` of its tensor. The optimizer must not need a whole one.
  void Run(absl::Span<const Reals> gradients, uint64_t first, Reals weights,
           PartState& state) const;

  // For one that does, with all the tensor's parts: updates their state, and returns the new
  // weights in the shape of `gradient`. MoveEma must follow for each part.
  at::Tensor RunWhole(const at::Tensor& gradient, absl::Span<PartState> parts) const;

  // Moves any average of the part's weights towards the `updated` ones, which it does not have yet.
  void MoveEma(Reals updated, PartState& state) const;

  Optimizer optimizer;
  int64_t count;
  double rate;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_PART_UPDATE_H_
