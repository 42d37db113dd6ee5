#ifndef GRADWIRE_CC_SERVER_SERVER_H_
#define GRADWIRE_CC_SERVER_SERVER_H_

#include <limits>

#include "cc/base/env.h"
#include "cc/server/coordinator.h"
#include "cc/server/shard.h"
#include "proto/status.pb.h"

namespace gradwire {

// What one address serves. Workers use the coordinator of shard 0's server alone.
struct Server {
  explicit Server(Env& env, double max_shard_bytes = std::numeric_limits<double>::infinity())
      : coordinator(env), shard(env, max_shard_bytes) {}

  proto::JobStatus Describe() {
    proto::JobStatus status = coordinator.Describe();
    status.set_shard_bytes(shard.bytes());
    return status;
  }

  Coordinator coordinator;
  Shard shard;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_SERVER_H_
