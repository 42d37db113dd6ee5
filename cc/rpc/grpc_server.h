#ifndef GRADWIRE_CC_RPC_GRPC_SERVER_H_
#define GRADWIRE_CC_RPC_GRPC_SERVER_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "cc/federated/federated_server.h"
#include "cc/rpc/address.h"
#include "cc/rpc/security.h"

namespace gradwire {

class Server;

// What a GrpcServer serves, where, and to whom.
struct ServeOptions {
  // It listens on those of the host's addresses that are this machine's. The port 0
  // picks a free one.
  Address address;
  Security security;
  // Where to serve Prometheus metrics, to anyone who asks.
  std::optional<Address> metrics;
  // If set, it serves this one's clients, and no shard.
  std::shared_ptr<FederatedServer> federated;
  // If set, a shard's server also serves the files under this folder, which must exist.
  std::string folder;
  // If so, it decides the views of jobs with two copies, and serves no job itself.
  bool witness = false;
};

// A Server on the network, for as long as this lives. Safe for concurrent use.
class GrpcServer {
 public:
  // Fails if the address cannot be had or if, beyond loopback, anyone could call and
  // the options do not say that this is wanted.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const ServeOptions& options);

  // Gives the calls in progress a second to end.
  ~GrpcServer();

  const std::shared_ptr<Server>& server() const;
  int port() const;
  // 0 if there are no metrics.
  int metrics_port() const;
  // Whether any run has a checkpoint folder open among the files that it serves.
  bool AreFilesInUse() const;

 private:
  struct State;

  explicit GrpcServer(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_GRPC_SERVER_H_
