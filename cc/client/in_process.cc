#include "cc/client/in_process.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

using Servers = std::map<std::string, std::shared_ptr<Server>>;

class LocalNetwork : public Network {
 public:
  explicit LocalNetwork(Servers servers) : servers_(std::move(servers)) {}

  std::unique_ptr<Link> Connect(const std::string& address) override {
    return std::make_unique<LocalLink>(servers_.at(address));
  }

 private:
  const Servers servers_;
};

}  // namespace

absl::StatusOr<std::vector<proto::ShardReply>> LocalLink::Call(
    absl::Span<const proto::ShardRequest> requests) {
  std::vector<proto::ShardReply> replies;
  const auto keep = [&](proto::ShardReply reply) {
    replies.push_back(std::move(reply));
    return absl::OkStatus();
  };
  for (const proto::ShardRequest& request : requests) {
    GRADWIRE_RETURN_IF_ERROR(server_->shard.Handle(request, keep, /*use_threads=*/true));
  }
  return replies;
}

std::vector<Cluster> InProcessCluster(int workers, int shards) {
  Cluster common;
  common.workers = common.min_workers = workers;
  Servers servers;
  for (int shard = 0; shard < std::max(shards, 1); ++shard) {
    servers[common.servers.emplace_back(absl::StrCat("in-process-", shard))] =
        std::make_shared<Server>();
  }
  common.connect = [servers](const Cluster& /*cluster*/) {
    return std::make_unique<LocalNetwork>(servers);
  };
  std::vector<Cluster> clusters(std::max(workers, 0), common);
  for (int rank = 0; rank < workers; ++rank) clusters[rank].rank = clusters[rank].local_rank = rank;
  return clusters;
}

}  // namespace gradwire
