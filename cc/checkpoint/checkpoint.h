#ifndef GRADWIRE_CC_CHECKPOINT_CHECKPOINT_H_
#define GRADWIRE_CC_CHECKPOINT_CHECKPOINT_H_

#include <map>
#include <set>
#include <string>

#include "cc/tensor/tensor_map.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {

// The names of the parts that every checkpoint has; see checkpoint.proto.
inline constexpr const char* kModelPart = "model";
inline constexpr const char* kOptimizerPart = "optimizer";
inline constexpr const char* kRandomPart = "random";
// Only on disk. In memory its tensors are in the model's part.
inline constexpr const char* kFrozenPart = "frozen";

// A run's state at the boundary between two steps.
struct Checkpoint {
  proto::RunState run;
  // A part's name is made of lower-case letters, digits and hyphens.
  std::map<std::string, TensorMap> parts;
  // The model's tensors that are meant to hold a NaN or an infinity. It is not stored.
  std::set<std::string> may_be_infinite;
  // The model's tensors that do not train, and so may be as the last checkpoint has them.
  std::set<std::string> frozen;
  // Where it has been read from, and so where the rows of its tables are.
  std::string path;
};

// The part that a part's tensors belong to, once they have been read.
inline std::string PartInMemory(const std::string& stored) {
  return stored == kFrozenPart ? kModelPart : stored;
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_CHECKPOINT_CHECKPOINT_H_
