#ifndef GRADWIRE_CC_RPC_GRPC_NETWORK_H_
#define GRADWIRE_CC_RPC_GRPC_NETWORK_H_

#include <string>

#include "cc/client/cluster.h"
#include "cc/rpc/security.h"

namespace gradwire {

// How a worker dials, and how it serves a shard that it hosts.
struct GrpcOptions {
  Security security;
  // The host that a worker's own shard listens on. By default worker 0 takes that of
  // the cluster's address, and the others whichever faces it.
  std::string bind;
  // HOST:PORT for that shard's Prometheus metrics. The local rank is added to the port.
  std::string metrics;
  // HOST:PORT of the `gradwire serve --folder` that has the checkpoint folder. By default that is
  // on this machine.
  std::string file_server;
};

// Has the worker reach its cluster's address, or its servers, over gRPC.
void UseGrpc(Cluster& cluster, GrpcOptions options = {});

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_GRPC_NETWORK_H_
