#ifndef GRADWIRE_CC_RPC_ENVIRONMENT_H_
#define GRADWIRE_CC_RPC_ENVIRONMENT_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cc/client/cluster.h"
#include "cc/rpc/security.h"
#include "proto/run.pb.h"

namespace gradwire {

// Returns a variable's value, which is empty if it is not set.
using Environment = absl::FunctionRef<std::string(const char* name)>;

std::string ProcessEnvironment(const char* name);

// Reads what a launcher of docs/clusters.md has set, and the GRADWIRE_ variables there. With
// none of them the worker is alone. InvalidArgument names a missing or wrong one. Under torchrun
// it asks torchrun's store for worker 0's port, and so waits until worker 0 has made this call.
absl::StatusOr<Cluster> ClusterFromEnvironment();
absl::StatusOr<proto::ClusterSpec> ClusterSpecFromEnvironment(
    Environment environment = ProcessEnvironment);

// If a launcher has started this process as one of several, returns what says so, such as
// "WORLD_SIZE is 4". Otherwise it returns "".
std::string DescribeLauncher();

// Reads only the variables of the token and of TLS, and checks the token.
absl::StatusOr<Security> SecurityFromEnvironment();

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_ENVIRONMENT_H_
