#include "tools/bench/training/counting_network.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "cc/base/status_macros.h"
#include "cc/client/link.h"

namespace gradwire::bench {
namespace {

class CountingLink : public Link {
 public:
  CountingLink(std::unique_ptr<Link> link, std::atomic<uint64_t>& messages)
      : link_(std::move(link)), messages_(messages) {}

  void Ask(const proto::CoordinatorRequest& request, Done<proto::CoordinatorReply> done) override {
    if (request.has_vote()) messages_ += 2;
    link_->Ask(request, std::move(done));
  }

  void Call(std::shared_ptr<const ShardRequests> requests, Done<ShardReplies> done) override {
    link_->Call(requests, [&messages = messages_, sent = requests->size(),
                           done = std::move(done)](absl::StatusOr<ShardReplies> replies) {
      if (replies.ok()) messages += sent + replies->size();
      done(std::move(replies));
    });
  }

  bool IsLocal() const override { return link_->IsLocal(); }

 private:
  const std::unique_ptr<Link> link_;
  std::atomic<uint64_t>& messages_;
};

class CountingNetwork : public Network {
 public:
  CountingNetwork(std::unique_ptr<Network> network, std::atomic<uint64_t>& messages)
      : network_(std::move(network)), messages_(messages) {}

  Server* Hosted() const override { return network_->Hosted(); }
  std::string HostedAddress() const override { return network_->HostedAddress(); }

  std::unique_ptr<Link> Connect(const std::string& address) override {
    return std::make_unique<CountingLink>(network_->Connect(address), messages_);
  }

 private:
  const std::unique_ptr<Network> network_;
  std::atomic<uint64_t>& messages_;
};

}  // namespace

void CountMessages(Cluster& cluster, std::atomic<uint64_t>& messages) {
  cluster.connect = [connect = cluster.connect,
                     &messages](const Cluster& own) -> absl::StatusOr<std::unique_ptr<Network>> {
    GRADWIRE_ASSIGN_OR_RETURN(std::unique_ptr<Network> network, connect(own));
    return std::make_unique<CountingNetwork>(std::move(network), messages);
  };
}

}  // namespace gradwire::bench
