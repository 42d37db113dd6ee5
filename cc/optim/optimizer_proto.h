#ifndef GRADWIRE_CC_OPTIM_OPTIMIZER_PROTO_H_
#define GRADWIRE_CC_OPTIM_OPTIMIZER_PROTO_H_

#include "absl/status/statusor.h"
#include "cc/optim/optimizer.h"
#include "proto/optimizer.pb.h"

namespace gradwire {

// Returns InvalidArgument if `message` names no algorithm that this version
// knows. Does not check the settings' ranges.
absl::StatusOr<Optimizer> OptimizerFromProto(const proto::OptimizerSpec& message);

proto::OptimizerSpec OptimizerToProto(const Optimizer& optimizer);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_OPTIMIZER_PROTO_H_
