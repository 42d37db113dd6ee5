#include "cc/sim/dialing.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "cc/base/async.h"
#include "cc/client/link.h"
#include "cc/client/local_link.h"
#include "cc/server/server.h"
#include "cc/sim/message_text.h"
#include "cc/sim/serving.h"
#include "proto/cluster.pb.h"

namespace gradwire::sim {
namespace {

using Messages = Fabric::Messages;

absl::Status Killed() { return absl::CancelledError("it was killed"); }

template <class Reply>
absl::StatusOr<std::vector<Reply>> Parse(const Fabric::Connection& connection,
                                         const absl::StatusOr<Messages>& result) {
  std::vector<Reply> replies(result.ok() ? result->size() : 0);
  for (size_t i = 0; i < replies.size(); ++i) replies[i].ParseFromString((*result)[i]);
  connection.caller.Print([&] {
    std::string line =
        absl::StrCat("hears from ", connection.address, " ", result.status().ToString());
    for (const Reply& each : replies) absl::StrAppend(&line, " ", MessageText(each));
    return line;
  });
  if (!result.ok()) return result.status();
  return replies;
}

class FabricLink final : public Link {
 public:
  FabricLink(Fabric& fabric, Process& process, const std::string& address, absl::Duration timeout)
      : fabric_(fabric),
        connection_(std::make_shared<Fabric::Connection>(
            Fabric::Connection{process, address, timeout / 10})),
        timeout_(timeout) {}

  void Ask(const proto::CoordinatorRequest& request, Done<proto::CoordinatorReply> done) override {
    absl::Duration longest = LongestSilence();
    if (request.has_heartbeat() || request.has_proposal()) longest = timeout_ / 5;
    if (request.has_fail()) longest = std::min(timeout_ / 10, absl::Seconds(2));
    fabric_.Call(
        connection_, Fabric::Service::kCoordinator, {request.SerializeAsString()}, longest,
        [from = connection_, done = std::move(done)](const absl::StatusOr<Messages>& result) {
          auto replies = Parse<proto::CoordinatorReply>(*from, result);
          replies.ok() ? done(std::move(replies->front())) : done(replies.status());
        });
  }

  void Call(std::shared_ptr<const ShardRequests> requests, Done<ShardReplies> done) override {
    Messages messages;
    for (const proto::ShardRequest& each : *requests) messages.push_back(each.SerializeAsString());
    fabric_.Call(
        connection_, Fabric::Service::kShard, std::move(messages), LongestSilence(),
        [from = connection_, done = std::move(done)](const absl::StatusOr<Messages>& result) {
          done(Parse<proto::ShardReply>(*from, result));
        });
  }

  bool IsLocal() const override { return false; }

 private:
  // gRPC pings after an eighth of the timeout, and waits half of it for the answer.
  absl::Duration LongestSilence() const { return timeout_ / 8 + timeout_ / 2; }

  Fabric& fabric_;
  const std::shared_ptr<Fabric::Connection> connection_;
  const absl::Duration timeout_;
};

// Fails once its process is dead, so that the process does not wait for workers that it cannot
// hear.
class OwnLink final : public LocalLink {
 public:
  OwnLink(std::shared_ptr<Server> server, const Process& process)
      : LocalLink(std::move(server)), process_(process) {}

  void Ask(const proto::CoordinatorRequest& request, Done<proto::CoordinatorReply> done) override {
    process_.alive() ? LocalLink::Ask(request, std::move(done)) : done(Killed());
  }

 private:
  const Process& process_;
};

class FabricNetwork final : public Network {
 public:
  FabricNetwork(Fabric& fabric, Process& process, const Cluster& cluster)
      : fabric_(fabric), process_(process), timeout_(cluster.timeout) {
    if (!cluster.servers.empty() && cluster.copies == 1) return;
    address_ = cluster.rank == 0 && cluster.servers.empty()
                   ? cluster.address
                   : absl::StrCat(process.host(), ":", process.Nonce() % 1000000);
    hosted_ = Serve(fabric, process, address_);
  }

  ~FabricNetwork() override {
    if (hosted_ && process_.alive()) hosted_->coordinator.AwaitAllTold(absl::Seconds(2));
    if (hosted_ && process_.alive()) fabric_.Close(address_);
  }

  Server* Hosted() const override { return hosted_.get(); }
  std::string HostedAddress() const override { return address_; }

  std::unique_ptr<Link> Connect(const std::string& address) override {
    if (hosted_ && address == address_) return std::make_unique<OwnLink>(hosted_, process_);
    return std::make_unique<FabricLink>(fabric_, process_, address, timeout_);
  }

 private:
  Fabric& fabric_;
  Process& process_;
  const absl::Duration timeout_;
  std::string address_;
  std::shared_ptr<Server> hosted_;
};

}  // namespace

void UseFabric(Cluster& cluster, Fabric& fabric, Process& process) {
  cluster.env = &process;
  cluster.minutes = std::make_shared<Minutes>();
  cluster.connect = [&fabric,
                     &process](const Cluster& self) -> absl::StatusOr<std::unique_ptr<Network>> {
    if (!process.alive()) return Killed();
    if (self.rank == 0 && fabric.IsTaken(self.address))
      return absl::AlreadyExistsError("the port is taken");
    return std::make_unique<FabricNetwork>(fabric, process, self);
  };
}

}  // namespace gradwire::sim
