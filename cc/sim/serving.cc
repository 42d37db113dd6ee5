#include "cc/sim/serving.h"

#include <chrono>
#include <limits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cc/base/async.h"
#include "cc/base/status_macros.h"
#include "cc/sim/message_text.h"
#include "cc/sim/scenario.h"
#include "proto/cluster.pb.h"

namespace gradwire::sim {
namespace {

using Messages = Fabric::Messages;

template <class Request>
Request Take(Process& process, const std::string& bytes) {
  Request request;
  request.ParseFromString(bytes);
  process.Print([&] { return absl::StrCat("gets ", MessageText(request)); });
  return request;
}

absl::StatusOr<Messages> CallShard(Process& process, Holder& holder, const Messages& requests) {
  Messages replies;
  const auto keep = [&](const proto::ShardReply& reply) {
    replies.push_back(reply.SerializeAsString());
    return absl::OkStatus();
  };
  for (const std::string& each : requests)
    GRADWIRE_RETURN_IF_ERROR(holder.Handle(Take<proto::ShardRequest>(process, each), keep));
  return replies;
}

}  // namespace

std::shared_ptr<Server> Serve(Fabric& fabric, Process& process, const std::string& address,
                              absl::Duration* coordinator_time) {
  auto server = std::make_shared<Server>(process, std::numeric_limits<double>::infinity(),
                                         process.host() == kWitnessHost);
  fabric.Listen(
      address, process,
      [&process, server, coordinator_time](Fabric::Service service, const Messages& requests,
                                           Done<Messages> done) {
        if (service == Fabric::Service::kShard) {
          done(CallShard(process, server->holder, requests));
          return;
        }
        const auto start = std::chrono::steady_clock::now();
        server->Ask(Take<proto::CoordinatorRequest>(process, requests[0]),
                    [done = std::move(done)](const absl::StatusOr<proto::CoordinatorReply>& reply) {
                      reply.ok() ? done(Messages{reply->SerializeAsString()})
                                 : done(reply.status());
                    });
        if (coordinator_time != nullptr)
          *coordinator_time += absl::FromChrono(std::chrono::steady_clock::now() - start);
      });
  return server;
}

}  // namespace gradwire::sim
