#ifndef GRADWIRE_CC_CHECKPOINT_STATE_NAMES_H_
#define GRADWIRE_CC_CHECKPOINT_STATE_NAMES_H_

// The names of an exchanging run's parts and tensors; see checkpoint.proto.

#include <cstddef>
#include <map>
#include <string>

#include "absl/strings/string_view.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

inline constexpr const char* kAttachedPart = "attached";
inline constexpr const char* kShardPart = "shard-";
inline constexpr const char* kWorkerPart = "worker-";

// Within a worker's part.
inline constexpr const char* kOptimizerPrefix = "optimizer/";
inline constexpr const char* kExchangePrefix = "exchange/";
inline constexpr const char* kRandomPrefix = "random/";

// A worker's own weights, and its copy of those on the shards.
inline constexpr const char* kReplicaState = "replica";
inline constexpr const char* kSharedState = "shared";
// While an exchange is delayed: the own weights that it began with or, once the shards have
// answered, what is still to be added to the own weights.
inline constexpr const char* kStartedState = "started";
inline constexpr const char* kPendingState = "pending";
// What both ends know of the weights, under a model downlink.
inline constexpr const char* kKnownState = "known";
// A worker's own value of a buffer. Its shared one is left out if they are the same.
inline constexpr const char* kOwnState = "own";

// On a shard: the weights, what has not been sent of their change, and the start
// of every other name that is not the optimizer's.
inline constexpr const char* kWeightsState = "weights";
inline constexpr const char* kResidualState = "residual";
inline constexpr const char* kExchangeStatePrefix = "exchange-";

// The parts of PARAMETER/STATE and of PARAMETER/STATE@SEGMENT.
struct StateKey {
  static StateKey Parse(absl::string_view key, bool of_segment = false);

  std::string parameter;
  std::string state;
  size_t segment = 0;
};

// Groups tensors that are named PARAMETER/STATE.
std::map<std::string, TensorMap> ByParameter(const TensorMap& states);

// Returns the tensors whose names start with `prefix`, by the rest of their names.
TensorMap WithPrefix(const TensorMap& tensors, absl::string_view prefix);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CHECKPOINT_STATE_NAMES_H_
