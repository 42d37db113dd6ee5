#include "cc/rpc/cluster_spec.h"

#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/client/peers.h"
#include "cc/rpc/grpc_network.h"

namespace gradwire {
namespace {

// Java makes a Cluster for each of its calls, and all those of one worker must share these.
std::shared_ptr<Minutes> MinutesOf(const Cluster& cluster) {
  static absl::Mutex& mutex = *new absl::Mutex();
  static auto& all =
      *new std::map<std::tuple<std::string, std::string, int>, std::shared_ptr<Minutes>>();
  const absl::MutexLock lock(&mutex);
  return all
      .try_emplace({cluster.job_name, FoundingAddress(cluster), cluster.rank}, cluster.minutes)
      .first->second;
}

}  // namespace

Cluster ToCluster(const proto::ClusterSpec& spec) {
  Cluster cluster{spec.rank(),
                  spec.workers(),
                  spec.local_rank(),
                  spec.address(),
                  {spec.servers().begin(), spec.servers().end()}};
  if (spec.has_min_workers()) cluster.min_workers = spec.min_workers();
  cluster.sum_over_workers = spec.sum_over_workers();
  cluster.staleness = spec.staleness();
  cluster.job_name = spec.job_name();
  if (spec.has_copies()) cluster.copies = spec.copies();
  cluster.store = spec.store();
  if (spec.has_local_steps())
    cluster.local_steps = {spec.local_steps(), spec.outer_rate(), spec.outer_momentum()};
  if (spec.has_timeout_millis())
    cluster.timeout = cluster.start_timeout = absl::Milliseconds(spec.timeout_millis());
  if (spec.has_start_timeout_millis())
    cluster.start_timeout = absl::Milliseconds(spec.start_timeout_millis());
  if (spec.has_idle_timeout_millis())
    cluster.idle_timeout = absl::Milliseconds(spec.idle_timeout_millis());
  UseGrpc(cluster, {ToSecurity(spec.security()), spec.bind(), spec.metrics(), spec.file_server()});
  if (cluster.copies > 1) cluster.minutes = MinutesOf(cluster);
  return cluster;
}

Security ToSecurity(const proto::ClusterSpec::Security& spec) {
  return {spec.token(),       spec.authority_file(), spec.certificate_file(), spec.key_file(),
          spec.server_name(), spec.mutual(),         spec.insecure()};
}

}  // namespace gradwire
