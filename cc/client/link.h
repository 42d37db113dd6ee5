#ifndef GRADWIRE_CC_CLIENT_LINK_H_
#define GRADWIRE_CC_CLIENT_LINK_H_

#include <memory>
#include <string>
#include <vector>

#include "cc/base/async.h"
#include "proto/cluster.pb.h"

namespace gradwire {

using ShardRequests = std::vector<proto::ShardRequest>;
using ShardReplies = std::vector<proto::ShardReply>;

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

  // Where the other workers reach this one's shard. Empty with dedicated servers.
  virtual std::string HostedAddress() const { return ""; }

  // Does not wait, and so does not fail. The result must not outlive this.
  virtual std::unique_ptr<Link> Connect(const std::string& address) = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_LINK_H_
