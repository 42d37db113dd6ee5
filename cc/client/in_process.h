#ifndef GRADWIRE_CC_CLIENT_IN_PROCESS_H_
#define GRADWIRE_CC_CLIENT_IN_PROCESS_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/client/cluster.h"
#include "cc/client/link.h"
#include "cc/server/server.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// A Link that is a function call.
class LocalLink : public Link {
 public:
  explicit LocalLink(std::shared_ptr<Server> server) : server_(std::move(server)) {}

  absl::StatusOr<proto::CoordinatorReply> Ask(const proto::CoordinatorRequest& request) override {
    return server_->coordinator.Handle(request);
  }
  absl::StatusOr<std::vector<proto::ShardReply>> Call(
      absl::Span<const proto::ShardRequest> requests) override;
  bool IsLocal() const override { return true; }

 private:
  const std::shared_ptr<Server> server_;
};

// Returns the Cluster of each worker of a job that runs in this process. Each
// worker needs a thread of its own; with more of them than cores, first call
// at::set_num_threads(1).
std::vector<Cluster> InProcessCluster(int workers, int shards = 1);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_IN_PROCESS_H_
