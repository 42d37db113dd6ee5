#ifndef GRADWIRE_CC_CLIENT_LINK_H_
#define GRADWIRE_CC_CLIENT_LINK_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Joins a worker to one Server: by a function call, or over a network. Each
// function does what the server's Handle does, and returns Unavailable if the
// request may not have arrived and can be repeated. Safe for concurrent use.
class Link {
 public:
  virtual ~Link() = default;

  virtual absl::StatusOr<proto::CoordinatorReply> Ask(const proto::CoordinatorRequest& request) = 0;

  // Has the shard serve the requests in order, and returns all its replies.
  virtual absl::StatusOr<std::vector<proto::ShardReply>> Call(
      absl::Span<const proto::ShardRequest> requests) = 0;

  // Whether the shard's work is done on the calling thread.
  virtual bool IsLocal() const = 0;

  // Ends the calls that are in progress, and any later ones.
  virtual void Cancel() {}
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
