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

  absl::StatusOr<proto::CoordinatorReply> Ask(const proto::CoordinatorRequest& request) override {
    if (request.has_vote()) messages_ += 2;
    return link_->Ask(request);
  }

  absl::StatusOr<std::vector<proto::ShardReply>> Call(
      absl::Span<const proto::ShardRequest> requests) override {
    auto replies = link_->Call(requests);
    if (replies.ok()) messages_ += requests.size() + replies->size();
    return replies;
  }

  bool IsLocal() const override { return link_->IsLocal(); }
  void Cancel() override { link_->Cancel(); }

 private:
  const std::unique_ptr<Link> link_;
  std::atomic<uint64_t>& messages_;
};

class CountingNetwork : public Network {
 public:
  CountingNetwork(std::unique_ptr<Network> network, std::atomic<uint64_t>& messages)
      : network_(std::move(network)), messages_(messages) {}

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
