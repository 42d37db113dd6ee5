#include "cc/rpc/grpc_network.h"

#include <malloc.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/link.h"
#include "cc/client/local_link.h"
#include "cc/client/peers.h"
#include "cc/rpc/address.h"
#include "cc/rpc/etcd_store.h"
#include "cc/rpc/file_dial.h"
#include "cc/rpc/grpc_link.h"
#include "cc/rpc/grpc_server.h"
#include "cc/server/minutes.h"

namespace gradwire {
namespace {

class GrpcNetwork : public Network {
 public:
  GrpcNetwork(Dialer dialer, std::unique_ptr<GrpcServer> hosted, std::string address,
              std::unique_ptr<ViewStore> etcd = nullptr)
      : dialer_(std::move(dialer)),
        hosted_(std::move(hosted)),
        address_(std::move(address)),
        etcd_(std::move(etcd)) {}

  ~GrpcNetwork() override {
    // Otherwise the others would learn only that this worker has gone, and not why.
    if (hosted_) hosted_->server()->coordinator.AwaitAllTold(absl::Seconds(2));
    hosted_.reset();
    // Freed messages would stay in the arenas of gRPC's threads, and the next job has other
    // threads.
    malloc_trim(0);
  }

  Server* Hosted() const override { return hosted_ ? hosted_->server().get() : nullptr; }
  std::string HostedAddress() const override { return address_; }

  std::unique_ptr<Link> Connect(const std::string& address) override {
    if (hosted_ && address == address_) return std::make_unique<LocalLink>(hosted_->server());
    return dialer_.Connect(address);
  }

  std::unique_ptr<ViewStore> ConnectStore(const std::string& store) override {
    return etcd_ ? std::move(etcd_) : Network::ConnectStore(store);
  }

 private:
  const Dialer dialer_;
  std::unique_ptr<GrpcServer> hosted_;
  const std::string address_;
  // Made at the start, since that can fail.
  std::unique_ptr<ViewStore> etcd_;
};

absl::StatusOr<Address> ParseTarget(const std::string& text) {
  GRADWIRE_ASSIGN_OR_RETURN(Address address, Address::Parse(text));
  if (address.port == 0) return Invalid("the address ", text, " needs a port above 0");
  return address;
}

// With two copies, a worker must be able to join while worker 0 and its name are gone.
absl::StatusOr<std::string> HostFacingJob(const Address& first, const Cluster& cluster) {
  absl::StatusOr<std::string> host = HostFacing(first);
  if (host.ok() || cluster.copies == 1 || (cluster.rank == 0 && cluster.servers.empty()))
    return host;
  const absl::StatusOr<Address> store = Address::Parse(FirstAddressOf(cluster.store));
  const absl::StatusOr<std::string> other = store.ok() ? HostFacing(*store) : store.status();
  return other.ok() && !Address{*other}.IsLoopback() ? other : host;
}

// The copies of a shard go to hosts that differ, so worker 0 must write its own as the others do.
std::string AddressOfFirst(const Address& first, const Address& own, const Cluster& cluster) {
  const auto is_own = [&](const Address& each) { return each.host == own.host; };
  return cluster.copies > 1 &&
                 absl::c_any_of(first.Resolve().value_or(std::vector<Address>()), is_own)
             ? own.ToString()
             : cluster.address;
}

// Under Kubernetes, worker 0's name may come to exist only after its peers have started.
absl::StatusOr<std::string> AwaitHostFacing(const Address& first, const Cluster& cluster) {
  for (const absl::Time deadline = absl::Now() + cluster.start_timeout;;
       absl::SleepFor(absl::Milliseconds(250))) {
    absl::StatusOr<std::string> host = HostFacingJob(first, cluster);
    if (host.ok()) return host;
    if (absl::Now() >= deadline || (cluster.interrupted && cluster.interrupted()))
      return Annotate(
          absl::StrCat(cluster.servers.empty() ? "worker" : "server", " 0 at ", first.ToString()),
          host.status());
  }
}

// Returns null for a witness, and with one copy.
absl::StatusOr<std::unique_ptr<ViewStore>> EtcdOf(const Cluster& cluster) {
  if (cluster.copies == 1) return nullptr;
  absl::StatusOr<std::unique_ptr<ViewStore>> etcd = nullptr;
  if (IsEtcd(cluster.store)) etcd = ConnectEtcd(cluster.store, cluster.timeout);
  GRADWIRE_RETURN_IF_ERROR(
      Annotate("the store, which is HOST:PORT or etcd://HOST:PORT,HOST:PORT",
               IsEtcd(cluster.store) ? etcd.status() : ParseTarget(cluster.store).status()));
  return etcd;
}

absl::StatusOr<std::unique_ptr<Network>> HostServer(const Cluster& cluster,
                                                    const GrpcOptions& options, Dialer dialer) {
  if (FoundingAddress(cluster).empty())
    return Invalid("a cluster of several workers needs worker 0's address, or servers");
  GRADWIRE_ASSIGN_OR_RETURN(const Address first, ParseTarget(FoundingAddress(cluster)));
  GRADWIRE_ASSIGN_OR_RETURN(std::unique_ptr<ViewStore> etcd, EtcdOf(cluster));
  const bool leads = cluster.rank == 0 && cluster.servers.empty();
  Address own{options.bind, leads ? first.port : 0};
  ServeOptions serve{own, options.security};
  if (own.host.empty() || (own.IsWildcard() && !leads)) {
    GRADWIRE_ASSIGN_OR_RETURN(own.host, AwaitHostFacing(first, cluster));
    if (options.bind.empty()) serve.address.host = leads ? first.host : own.host;
  }
  if (!options.metrics.empty()) {
    GRADWIRE_ASSIGN_OR_RETURN(Address metrics, ParseTarget(options.metrics));
    metrics.port += cluster.local_rank;
    GRADWIRE_ASSIGN_OR_RETURN(serve.metrics, Address::Parse(metrics.ToString()));
  }
  absl::StatusOr<std::unique_ptr<GrpcServer>> server = GrpcServer::Start(serve);
  if (absl::IsNotFound(server.status())) {
    return Invalid(
        server.status().message(),
        ". The cluster's address must be worker 0's; if it is forwarded there, set GRADWIRE_BIND");
  }
  GRADWIRE_RETURN_IF_ERROR(server.status());
  own.port = (*server)->port();
  return std::make_unique<GrpcNetwork>(std::move(dialer), *std::move(server),
                                       leads ? AddressOfFirst(first, own, cluster) : own.ToString(),
                                       std::move(etcd));
}

}  // namespace

void UseGrpc(Cluster& cluster, GrpcOptions options) {
  cluster.minutes = std::make_shared<Minutes>();
  if (!options.file_server.empty()) UseFileServer(cluster, options.file_server, options.security);
  cluster.connect = [options = std::move(options)](
                        const Cluster& self) -> absl::StatusOr<std::unique_ptr<Network>> {
    GRADWIRE_ASSIGN_OR_RETURN(
        Dialer dialer,
        Dialer::Create(options.security, self.timeout, std::max(self.idle_timeout, self.timeout)));
    for (const std::string& each : self.servers)
      GRADWIRE_RETURN_IF_ERROR(ParseTarget(each).status());
    // With two copies every worker listens, so that the others notice its death.
    if (self.servers.empty() || self.copies > 1)
      return HostServer(self, options, std::move(dialer));
    return std::make_unique<GrpcNetwork>(std::move(dialer), nullptr, "");
  };
}

}  // namespace gradwire
