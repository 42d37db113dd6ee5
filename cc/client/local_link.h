#ifndef GRADWIRE_CC_CLIENT_LOCAL_LINK_H_
#define GRADWIRE_CC_CLIENT_LOCAL_LINK_H_

#include <cstddef>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "cc/base/async.h"
#include "cc/client/link.h"
#include "cc/server/server.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// A Link that is a function call.
class LocalLink : public Link {
 public:
  explicit LocalLink(std::shared_ptr<Server> server) : server_(std::move(server)) {}

  void Ask(const proto::CoordinatorRequest& request, Done<proto::CoordinatorReply> done) override {
    server_->Ask(request, std::move(done));
  }

  void Call(std::shared_ptr<const ShardRequests> requests, Done<ShardReplies> done) override {
    ShardReplies replies;
    const auto keep = [&](proto::ShardReply reply) {
      replies.push_back(std::move(reply));
      return absl::OkStatus();
    };
    absl::Status status;
    for (size_t i = 0; i < requests->size() && status.ok(); ++i)
      status = server_->holder.Handle((*requests)[i], keep, /*use_threads=*/true);
    status.ok() ? done(std::move(replies)) : done(status);
  }

  bool IsLocal() const override { return true; }

 private:
  const std::shared_ptr<Server> server_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_LOCAL_LINK_H_
