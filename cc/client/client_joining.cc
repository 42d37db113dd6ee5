// How a Client finds its job, and enters it.

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/running_clock.h"
#include "cc/base/status_macros.h"
#include "cc/client/client.h"
#include "cc/server/minutes.h"
#include "cc/server/server.h"

namespace gradwire {
namespace {

using Reply = proto::CoordinatorReply;

Errand ToFounder(const Cluster& cluster, absl::Duration patience) {
  const std::string& address = FoundingAddress(cluster);
  return {absl::StrCat(cluster.servers.empty() ? "worker" : "server", " 0 at ", address), address,
          patience};
}

bool MayBeRunning(const proto::View& stored) {
  return stored.job() != 0 && stored.end().empty() &&
         FindHost(stored, stored.coordinator()) != nullptr;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Client>> Client::Connect(const Cluster& cluster, const Plan& plan,
                                                        std::function<void()> on_summons) {
  if (!cluster.connect)
    return Invalid(
        "the cluster has no way to connect. Make it with ClusterFromEnvironment, or call UseGrpc "
        "on it");
  GRADWIRE_ASSIGN_OR_RETURN(std::unique_ptr<Network> network, cluster.connect(cluster));
  if (plan.spec.two_copies() && network->Hosted() == nullptr)
    return Invalid("two copies need a network, as UseGrpc gives");
  return absl::WrapUnique(new Client(cluster, plan, std::move(network), std::move(on_summons)));
}

absl::StatusOr<std::unique_ptr<Client>> Client::Join(const Cluster& cluster, const Plan& plan,
                                                     bool recovering,
                                                     std::function<void()> on_summons) {
  GRADWIRE_ASSIGN_OR_RETURN(std::unique_ptr<Client> client,
                            Connect(cluster, plan, std::move(on_summons)));
  if (const absl::Status status = client->Enter(recovering); !status.ok())
    return client->Fail(status);
  return client;
}

absl::Status Client::Recall(const Cluster& cluster, const Plan& plan) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Connect(cluster, plan, [] {}));
  GRADWIRE_ASSIGN_OR_RETURN(const proto::View stored,
                            client->AwaitStore({}, cluster.start_timeout));
  if (MayBeRunning(stored)) client->FetchMinutes(stored);
  return client->status();
}

absl::Status Client::Enter(bool recovering) {
  proto::CoordinatorRequest request = NewRequest();
  proto::Join& join = *request.mutable_join();
  join.set_protocol(kProtocolVersion);
  join.set_token(env_.Nonce());
  *join.mutable_spec() = plan_.spec;
  join.set_address(network_->HostedAddress());
  join.set_timeout_millis(absl::ToInt64Milliseconds(cluster_.timeout));
  join.set_start_timeout_millis(absl::ToInt64Milliseconds(cluster_.start_timeout));
  join.set_idle_timeout_millis(absl::ToInt64Milliseconds(cluster_.idle_timeout));
  join.set_recovering(recovering);
  join.set_job_name(cluster_.job_name);
  join.mutable_servers()->Assign(cluster_.servers.begin(), cluster_.servers.end());
  const absl::Duration patience = recovering ? cluster_.timeout : cluster_.start_timeout;
  proto::View stored;
  absl::StatusOr<Reply> reply;
  do {
    reply = has_copies_ ? FindJob(request, patience, stored)
                        : Apply(request, ToFounder(cluster_, patience));
  } while (reply.ok() && reply->pending());
  GRADWIRE_RETURN_IF_ERROR(reply.status());
  if (reply->welcome().job() == 0 || !IsWhole(reply->welcome().view(), plan_.shards))
    return absl::InternalError("the coordinator sent a welcome that makes no sense");
  welcome_ = reply->welcome();
  epoch_ = welcome_.epoch();
  decisions_.assign(reply->decisions().begin(), reply->decisions().end());
  router_.Hear(request, *reply);

  const bool is_alone = cluster_.workers == 1 && CoordinatorLink()->IsLocal();
  if (!is_alone) pause_watch_.emplace(env_, cluster_.timeout);
  if (has_copies_) {
    GRADWIRE_RETURN_IF_ERROR(EnterView(request, std::move(stored)));
  } else {
    const auto view = std::make_shared<const proto::View>(welcome_.view());
    router_.Hold(view);
    router_.Resume(view->number());
    lookout_.Follow(view, join.token());
  }
  if (!is_alone) Beat();
  return absl::OkStatus();
}

absl::StatusOr<Reply> Client::Apply(const proto::CoordinatorRequest& join, Errand errand) {
  if (cluster_.interrupted && cluster_.interrupted())
    return absl::CancelledError("its thread was interrupted while it waited");
  errand.to_coordinator = errand.awaited = true;
  return AwaitOne<Reply>([&](const Done<Reply>& done) {
    peers_.Ask(std::move(errand), std::make_shared<const proto::CoordinatorRequest>(join), done);
  });
}

// It takes every rank to found a job. So one that is running can never be joined by a second, even
// while this worker cannot reach it.
absl::StatusOr<Reply> Client::FindJob(proto::CoordinatorRequest join, absl::Duration patience,
                                      proto::View& stored) {
  const auto may_mend = [](const absl::Status& status) {
    return absl::IsUnavailable(status) || absl::IsNotFound(status);
  };
  RunningClock clock(env_, cluster_.timeout);
  for (const absl::Time deadline = clock.Now() + patience;;
       Pause(std::min(cluster_.timeout / 64, absl::Milliseconds(100)))) {
    GRADWIRE_ASSIGN_OR_RETURN(stored, AwaitStore({}, patience));
    // Others have founded the job with this worker, and its next coordinator would wait for it.
    if (stored.reign() > 1 && FindHost(stored, join.join().token()) != nullptr)
      return absl::FailedPreconditionError("the job lost its coordinator while it was starting");
    if (MayBeRunning(stored)) {
      const Host& coordinator = *FindHost(stored, stored.coordinator());
      join.set_job(stored.job());
      absl::StatusOr<Reply> reply =
          Apply(join, {NameOf(coordinator), router_.AddressOf(coordinator)});
      // The job may be long over, and its address that of any other program.
      if (!may_mend(reply.status()) && !absl::IsUnauthenticated(reply.status()) &&
          !absl::IsUnimplemented(reply.status()))
        return reply;
    }
    join.clear_job();
    absl::StatusOr<Reply> reply = Apply(join, ToFounder(cluster_, absl::ZeroDuration()));
    if (!may_mend(reply.status()) || clock.Now() >= deadline) return reply;
  }
}

absl::Status Client::Replace(proto::View& stored, proto::View next) {
  GRADWIRE_ASSIGN_OR_RETURN(stored,
                            AwaitStore(ProposalOf(stored, std::move(next)), cluster_.timeout / 4));
  return absl::OkStatus();
}

// What is left of an earlier job of this name may still be changing its view.
absl::Status Client::StoreFirstView(proto::View& stored) {
  for (const uint64_t earlier = stored.job(); stored.job() == earlier && earlier != welcome_.job();)
    GRADWIRE_RETURN_IF_ERROR(Replace(stored, welcome_.view()));
  return absl::OkStatus();
}

// The others are waiting for it meanwhile. So if this fails, it gives up its seat and applies
// again.
absl::Status Client::StoreNewcomer(const Host& own, proto::View& stored) {
  while (stored.end().empty() && FindHost(stored, own.id()) == nullptr) {
    if (stored.job() != welcome_.job() || stored.reign() > welcome_.view().reign())
      return absl::AbortedError("the store or the coordinator was replaced as this worker joined");
    if (const absl::Status status = Replace(stored, With(stored, own)); !status.ok())
      return absl::IsUnavailable(status) ? absl::AbortedError(status.message()) : status;
  }
  return absl::OkStatus();
}

absl::Status Client::EnterView(const proto::CoordinatorRequest& join, proto::View stored) {
  const bool is_founder = !welcome_.has_position();
  const Host own = HostOfWorker(cluster_.rank, welcome_.member(), join.join());
  GRADWIRE_RETURN_IF_ERROR(is_founder ? StoreFirstView(stored) : StoreNewcomer(own, stored));
  proto::CoordinatorRequest member = NewRequest();
  *member.mutable_join() = join.join();
  failover_ = std::make_unique<Failover>(
      router_, lookout_, std::move(member), is_founder,
      Failover::Events{lifeline_.Tie([this](const absl::Status& why) { HearEnd(Explain(why)); }),
                       lifeline_.Tie([this] { Notify([] {}); })});
  failover_->Follow(stored);
  GRADWIRE_RETURN_IF_ERROR(Await([&] { return router_.is_settled(); }));
  steward_ =
      std::make_unique<Steward>(router_, lookout_, *failover_, own.id(), lifeline_.Tie([this] {
        if (!IsSummoned()) Summon();
      }));
  if (!cluster_.minutes) return absl::OkStatus();
  if (!is_founder) FetchMinutes(stored);
  cluster_.minutes->Begin();
  network_->Hosted()->Show(welcome_.job(), cluster_.minutes);
  return absl::OkStatus();
}

// It asks them all at once, since some may be silent.
void Client::FetchMinutes(const proto::View& view) {
  if (cluster_.minutes->has_begun() || cluster_.minutes->is_copy()) return;
  constexpr int kMostAsked = 3;
  auto request = std::make_shared<proto::CoordinatorRequest>();
  request->mutable_recall();
  request->set_job(view.job());
  const auto awaited = std::make_shared<int>(1);
  int asked = 0;
  for (const Host& each : view.hosts()) {
    if (!IsWorker(each) || each.number() == rank() || ++asked > kMostAsked) continue;
    Notify([&] { ++*awaited; });
    peers_.Ask({NameOf(each), each.address(), cluster_.timeout / 64}, request,
               [this, awaited](absl::StatusOr<Reply> reply) {
                 if (reply.ok() && reply->has_minutes())
                   cluster_.minutes->Take(std::move(*reply->mutable_minutes()));
                 Notify([&] { --*awaited; });
               });
  }
  Await([&] { return *awaited == 1 || cluster_.minutes->is_copy(); }).IgnoreError();
}

}  // namespace gradwire
