#ifndef GRADWIRE_CC_RPC_GRPC_LINK_H_
#define GRADWIRE_CC_RPC_GRPC_LINK_H_

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cc/client/link.h"
#include "cc/federated/federated_link.h"
#include "cc/rpc/file_link.h"
#include "cc/rpc/security.h"
#include "proto/etcd.pb.h"
#include "proto/status.pb.h"

namespace gradwire {

// Makes Links to GrpcServers, each with a connection of its own. Their errors give the
// likely cause. What it makes may outlive it. Safe for concurrent use.
class Dialer {
 public:
  // A heartbeat to a frozen server, or over a cut link, fails within a fifth of
  // `timeout`, and a call on a connection that has gone silent soon after half of it. A call to a
  // shard may take as long as `longest_call`. Fails if this process's own TLS files are bad.
  static absl::StatusOr<Dialer> Create(const Security& security, absl::Duration timeout,
                                       absl::Duration longest_call);

  // Makes one of etcd's transactions, and does not wait.
  using EtcdLink =
      std::function<void(const proto::etcd::TxnRequest&, Done<proto::etcd::TxnResponse>)>;

  // These four use no proxy.
  std::unique_ptr<Link> Connect(const std::string& address) const;
  absl::StatusOr<proto::JobStatus> FetchStatus(const std::string& address) const;
  FileLink ConnectFiles(const std::string& address) const;
  EtcdLink ConnectEtcd(const std::string& address) const;

  // Goes through the proxy that this process's variables give for the address, as proxy.h says.
  absl::StatusOr<FederatedLink> ConnectFederated(const std::string& address) const;

 private:
  struct Settings;
  class GrpcLink;

  explicit Dialer(std::shared_ptr<const Settings> settings) : settings_(std::move(settings)) {}

  std::shared_ptr<const Settings> settings_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_GRPC_LINK_H_
