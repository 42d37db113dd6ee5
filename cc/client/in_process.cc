#include "cc/client/in_process.h"

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/base/env.h"
#include "cc/client/link.h"
#include "cc/client/local_link.h"
#include "cc/server/server.h"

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

std::vector<Cluster> InProcessCluster(int workers, int shards) {
  Cluster common;
  common.workers = common.min_workers = workers;
  Servers servers;
  for (int shard = 0; shard < std::max(shards, 1); ++shard) {
    servers[common.servers.emplace_back(absl::StrCat("in-process-", shard))] =
        std::make_shared<Server>(Env::System());
  }
  common.connect = [servers](const Cluster& /*cluster*/) {
    return std::make_unique<LocalNetwork>(servers);
  };
  std::vector<Cluster> clusters(std::max(workers, 0), common);
  for (int rank = 0; rank < workers; ++rank) clusters[rank].rank = clusters[rank].local_rank = rank;
  return clusters;
}

}  // namespace gradwire
