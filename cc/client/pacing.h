// A worker's side of plan/pace.h. The functions throw what ATen throws.

#ifndef GRADWIRE_CC_CLIENT_PACING_H_
#define GRADWIRE_CC_CLIENT_PACING_H_

#include <cstdint>
#include <string>
#include <vector>

#include "cc/local/fused_shard.h"
#include "cc/local/push.h"

namespace gradwire {

// Returns `push` with this pace in the rates of the optimizers that take one.
std::vector<ParameterPush> AtPace(Push push, const FusedShard& shard, double pace);

// Returns a sample of the gradients of those optimizers, which must be finite. Workers that give
// the same `key` take the same elements.
std::string SampleOf(Push push, const FusedShard& shard, uint64_t key);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_PACING_H_
