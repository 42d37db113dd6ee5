#ifndef GRADWIRE_CC_RPC_ENVIRONMENT_H_
#define GRADWIRE_CC_RPC_ENVIRONMENT_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cc/rpc/security.h"
#include "cc/worker/cluster.h"
#include "proto/run.pb.h"

namespace gradwire {

// Returns a variable's value, which is empty if it is not set.
using Environment = absl::FunctionRef<std::string(const char* name)>;

std::string ProcessEnvironment(const char* name);

// Reads what `gradwire launch`, torchrun, Open MPI, Slurm or a plain RANK, WORLD_SIZE,
// MASTER_ADDR and MASTER_PORT have set, and the GRADWIRE_ variables of docs/clusters.md.
// With none of them the worker is alone. InvalidArgument names a missing or wrong one.
absl::StatusOr<Cluster> ClusterFromEnvironment();
absl::StatusOr<proto::ClusterSpec> ClusterSpecFromEnvironment(
    Environment environment = ProcessEnvironment);

// Reads only the variables of the token and of TLS, and checks the token.
absl::StatusOr<Security> SecurityFromEnvironment();

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_ENVIRONMENT_H_
