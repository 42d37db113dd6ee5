#ifndef GRADWIRE_CC_CLIENT_LINK_H_
#define GRADWIRE_CC_CLIENT_LINK_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cc/base/async.h"
#include "cc/client/view_store.h"
#include "proto/cluster.pb.h"

namespace gradwire {

class Server;

using ShardRequests = std::vector<proto::ShardRequest>;
using ShardReplies = std::vector<proto::ShardReply>;

// Returns an Unavailable error which says that the address has refused a new connection.
absl::Status Refused(absl::string_view message);
bool IsRefused(const absl::Status& status);

// Joins a worker to one Server: by a function call, or over a network. Each function has the
// server's Handle serve the request, and does not wait for that unless the link IsLocal. The result
// is Unavailable if the request may not have arrived and can be repeated. Destroying a link breaks
// off its calls, whose `done` may then still be called. Safe for concurrent use.
class Link {
 public:
  virtual ~Link() = default;

  virtual void Ask(const proto::CoordinatorRequest& request,
                   Done<proto::CoordinatorReply> done) = 0;

  // Has the shard serve the requests in order, and gives all its replies.
  virtual void Call(std::shared_ptr<const ShardRequests> requests, Done<ShardReplies> done) = 0;

  // Whether the shard's work is done on the calling thread.
  virtual bool IsLocal() const = 0;
};

// One worker's access to its cluster. Destroying it stops any server that it hosts.
class Network {
 public:
  virtual ~Network() = default;

  // This worker's own server, and where the others reach it. With dedicated servers and one copy,
  // it has none.
  virtual Server* Hosted() const { return nullptr; }
  virtual std::string HostedAddress() const { return ""; }

  // Neither waits, and so neither fails. The result must not outlive this.
  virtual std::unique_ptr<Link> Connect(const std::string& address) = 0;
  // Takes Cluster::store, and is called once. Unless it is overridden, that must be a witness.
  virtual std::unique_ptr<ViewStore> ConnectStore(const std::string& store);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_LINK_H_
