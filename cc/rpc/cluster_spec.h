#ifndef GRADWIRE_CC_RPC_CLUSTER_SPEC_H_
#define GRADWIRE_CC_RPC_CLUSTER_SPEC_H_

#include "cc/client/cluster.h"
#include "cc/rpc/security.h"
#include "proto/run.pb.h"

namespace gradwire {

// Returns a cluster that uses gRPC.
Cluster ToCluster(const proto::ClusterSpec& spec);

Security ToSecurity(const proto::ClusterSpec::Security& spec);

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_CLUSTER_SPEC_H_
