#include "cc/client/session.h"

#include <algorithm>
#include <cstddef>
#include <future>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cc/base/capped_clock.h"
#include "cc/base/errors.h"
#include "cc/base/nonce.h"
#include "cc/base/status_macros.h"
#include "cc/plan/plan.h"

namespace gradwire {
namespace {

constexpr absl::Duration kLongestPause = absl::Milliseconds(250);

// Names a shard as a user knows it.
std::string PeerName(const Cluster& cluster, size_t shard, const std::string& address) {
  return absl::StrCat(cluster.servers.empty() ? "worker " : "server ", shard, " at ", address);
}

bool IsInterrupted(const Cluster& cluster) { return cluster.interrupted && cluster.interrupted(); }

absl::Status Interruption() {
  return absl::CancelledError("its thread was interrupted while it waited");
}

// Whether the coordinator's answer is that the job has finished or failed.
bool IsEndOfJob(const absl::Status& answer) {
  return absl::IsOutOfRange(answer) || absl::IsFailedPrecondition(answer);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Join(const Cluster& cluster,
                                                       const proto::JobSpec& spec, bool recovering,
                                                       std::function<void()> on_summons) {
  if (!cluster.connect)
    return Invalid(
        "the cluster has no way to connect. Make it with ClusterFromEnvironment, or call UseGrpc "
        "on it");
  GRADWIRE_ASSIGN_OR_RETURN(std::unique_ptr<Network> network, cluster.connect(cluster));
  auto session = absl::WrapUnique(new Session(cluster, std::move(network)));
  session->on_summons_ = std::move(on_summons);
  GRADWIRE_RETURN_IF_ERROR(session->Enter(spec, recovering));
  return session;
}

Session::Session(Cluster cluster, std::unique_ptr<Network> network)
    : cluster_(std::move(cluster)),
      patience_(cluster_.timeout * 0.65),
      network_(std::move(network)),
      coordinator_address_(cluster_.servers.empty() ? cluster_.address : cluster_.servers[0]) {}

Session::~Session() {
  Fail(absl::CancelledError("it was closed before it had finished")).IgnoreError();
  if (heartbeat_.joinable()) heartbeat_.join();
  if (server_watch_.joinable()) server_watch_.join();
  if (job_over_) CloseShards();
}

absl::Status Session::Enter(const proto::JobSpec& spec, bool recovering) {
  coordinator_ = {PeerName(cluster_, 0, coordinator_address_),
                  network_->Connect(coordinator_address_)};
  proto::CoordinatorRequest request = NewRequest();
  proto::Join& join = *request.mutable_join();
  join.set_protocol(kProtocolVersion);
  join.set_token(NewNonce());
  *join.mutable_spec() = spec;
  join.set_address(network_->HostedAddress());
  join.set_timeout_millis(absl::ToInt64Milliseconds(cluster_.timeout));
  join.set_start_timeout_millis(absl::ToInt64Milliseconds(cluster_.start_timeout));
  join.set_idle_timeout_millis(absl::ToInt64Milliseconds(cluster_.idle_timeout));
  join.set_recovering(recovering);
  join.set_job_name(cluster_.job_name);
  GRADWIRE_ASSIGN_OR_RETURN(
      const proto::CoordinatorReply reply,
      Ask(std::move(request), recovering ? cluster_.timeout : cluster_.start_timeout));
  welcome_ = reply.welcome();
  decisions_.assign(reply.decisions().begin(), reply.decisions().end());

  std::vector<std::string> addresses = cluster_.servers;
  if (addresses.empty()) addresses.assign(welcome_.addresses().begin(), welcome_.addresses().end());
  if (welcome_.job() == 0 ||
      (cluster_.servers.empty() && welcome_.addresses_size() != cluster_.workers)) {
    return absl::InternalError(
        absl::StrCat(coordinator_.name, " sent a welcome that makes no sense"));
  }
  for (const std::string& each : addresses)
    shards_.push_back({PeerName(cluster_, shards_.size(), each), network_->Connect(each)});
  if (cluster_.workers == 1 && coordinator_.link->IsLocal()) return absl::OkStatus();
  pause_watch_.emplace(cluster_.timeout);
  for (size_t i = 1; i < cluster_.servers.size(); ++i) {
    if (!shards_[i].link->IsLocal())
      watched_.push_back({shards_[i].name, network_->Connect(cluster_.servers[i])});
  }
  if (!watched_.empty()) {
    server_watch_ =
        std::thread([this] { Fail(CatchAsStatus([&] { return WatchServers(); })).IgnoreError(); });
  }
  heartbeat_ = std::thread([this] { End(CatchAsStatus([&] { return Beat(); })).IgnoreError(); });
  return absl::OkStatus();
}

// Returns once the job or the session has ended.
absl::Status Session::Beat() {
  for (;;) {
    proto::CoordinatorRequest heartbeat = NewRequest();
    heartbeat.mutable_heartbeat()->set_summons(summons_heard_);
    GRADWIRE_ASSIGN_OR_RETURN(const proto::CoordinatorReply reply,
                              Ask(std::move(heartbeat), patience_));
    summons_heard_ = reply.summons();
    on_summons_();
  }
}

absl::Status Session::Summon() {
  proto::CoordinatorRequest request = NewRequest();
  request.mutable_summon();
  return Ask(std::move(request), patience_).status();
}

// The coordinator hears from every worker, and so from hosted shards, but from no other server.
absl::Status Session::WatchServers() {
  proto::CoordinatorRequest probe;
  probe.mutable_heartbeat();
  for (;;) {
    for (const Peer& peer : watched_) {
      const auto wants_checkpoint = [&]() -> absl::StatusOr<bool> {
        const absl::StatusOr<proto::CoordinatorReply> answer = peer.link->Ask(probe);
        if (absl::IsUnavailable(answer.status())) return answer.status();
        // To say that it knows no such job is a sign of life.
        return answer.ok() && answer->summons() > 0;
      };
      GRADWIRE_ASSIGN_OR_RETURN(const bool wanted, Retry(peer, patience_, wants_checkpoint));
      if (wanted) GRADWIRE_RETURN_IF_ERROR(Summon());
    }
    Pause(std::min(cluster_.timeout / 20, absl::Seconds(1)));
  }
}

void Session::Pause(absl::Duration longest) {
  const absl::MutexLock lock(&mutex_);
  mutex_.AwaitWithTimeout(
      absl::Condition(+[](absl::Status* end) { return !end->ok(); }, &end_), longest);
}

absl::StatusOr<proto::Verdict> Session::Vote(proto::Vote vote) {
  proto::CoordinatorRequest request = NewRequest();
  *request.mutable_vote() = std::move(vote);
  GRADWIRE_ASSIGN_OR_RETURN(const proto::CoordinatorReply reply, Meet(std::move(request)));
  return reply.verdict();
}

absl::StatusOr<std::vector<proto::Contribution>> Session::Gather(proto::Gather gather) {
  proto::CoordinatorRequest request = NewRequest();
  const bool in_background = !gather.background_members().empty();
  *request.mutable_gather() = std::move(gather);
  if (in_background) request.set_serial(++background_serial_);
  GRADWIRE_ASSIGN_OR_RETURN(
      const proto::CoordinatorReply reply,
      in_background ? Ask(std::move(request), patience_) : Meet(std::move(request)));
  if (reply.gathered().empty()) return Fail(absl::InternalError("a gathering had nobody in it"));
  return std::vector<proto::Contribution>(reply.gathered().begin(), reply.gathered().end());
}

absl::StatusOr<std::vector<proto::Contribution>> Session::Gather(std::string purpose,
                                                                 std::string payload) {
  proto::Gather gather;
  gather.set_purpose(std::move(purpose));
  gather.set_payload(std::move(payload));
  return Gather(std::move(gather));
}

absl::Status Session::Leave() {
  proto::CoordinatorRequest request = NewRequest();
  request.mutable_leave();
  const absl::Status status = Meet(std::move(request)).status();
  return absl::IsOutOfRange(status) ? absl::OkStatus() : status;
}

// Every worker does this, since any other may have died. If none can, the reservation runs out.
void Session::CloseShards() {
  for (const std::string& address : cluster_.servers) {
    CatchAsStatus([&] {
      proto::ShardRequest close;
      close.set_job(welcome_.job());
      close.mutable_close();
      return network_->Connect(address)->Call({close}).status();
    }).IgnoreError();
  }
}

// A shard also forgets a job when another worker, which heard of its end first, has closed it.
absl::Status Session::CauseOfShardFailure(const absl::Status& failure) {
  if (!absl::IsNotFound(failure)) return failure;
  proto::CoordinatorRequest heartbeat = NewRequest();
  heartbeat.mutable_heartbeat();
  heartbeat.set_wait_millis(0);
  const absl::Status answer = AskOnce(heartbeat).status();
  return IsEndOfJob(answer) ? Explain(answer) : failure;
}

absl::StatusOr<Session::Replies> Session::Call(Requests requests) {
  Replies replies(shards_.size());
  const auto call = [&](size_t shard) {
    const Peer& peer = shards_[shard];
    auto result = CatchAsStatus(
        [&] { return Retry(peer, patience_, [&] { return peer.link->Call(requests[shard]); }); });
    if (result.ok()) {
      replies[shard] = *std::move(result);
    } else {
      Fail(CauseOfShardFailure(result.status())).IgnoreError();
    }
  };
  std::vector<size_t> here;
  std::vector<size_t> remote;
  for (size_t shard = 0; shard < shards_.size(); ++shard) {
    for (proto::ShardRequest& request : requests[shard]) {
      request.set_job(welcome_.job());
      request.set_rank(cluster_.rank);
      if (request.has_open()) request.mutable_open()->set_protocol(kProtocolVersion);
    }
    if (!requests[shard].empty()) (shards_[shard].link->IsLocal() ? here : remote).push_back(shard);
  }
  if (here.empty() && remote.size() == 1) here.swap(remote);
  {
    std::vector<std::future<void>> calls;
    calls.reserve(remote.size());
    for (const size_t shard : remote) calls.push_back(std::async(std::launch::async, call, shard));
    for (const size_t shard : here) call(shard);
  }
  GRADWIRE_RETURN_IF_ERROR(status());
  return replies;
}

void Session::MarkApplied() {
  if (!decisions_.empty()) applied_ = decisions_.back().version();
  decisions_.clear();
}

absl::Status Session::Fail(const absl::Status& why) {
  if (!status().ok() || welcome_.job() == 0) return End(why);
  proto::CoordinatorRequest request = NewRequest();
  request.set_wait_millis(0);
  request.mutable_fail()->set_reason(why.message());
  request.mutable_fail()->set_server_restarted(absl::IsNotFound(why));
  // The job's answer to it must not take the place of this failure.
  {
    const absl::MutexLock lock(&mutex_);
    if (!end_.ok()) return end_;
    end_ = why;
  }
  // The heartbeat is about to cancel the usual link.
  const absl::Status answer = network_->Connect(coordinator_address_)->Ask(request).status();
  // NotFound says that this was the last worker, unless a server has lost the job.
  if (IsEndOfJob(answer) || (absl::IsNotFound(answer) && !absl::IsNotFound(why))) job_over_ = true;
  return End(why);
}

absl::Status Session::status() const {
  const absl::MutexLock lock(&mutex_);
  return end_;
}

bool Session::MayRejoin() const {
  return !cluster_.servers.empty() && (absl::IsAborted(status()) || absl::IsNotFound(status()));
}

absl::StatusOr<proto::CoordinatorReply> Session::Ask(proto::CoordinatorRequest request,
                                                     absl::Duration patience) {
  for (;; patience = request.has_join() ? patience : patience_) {
    absl::StatusOr<proto::CoordinatorReply> reply =
        Retry(coordinator_, patience, [&] { return AskOnce(request); });
    if (!reply.ok()) return End(reply.status());
    if (!reply->pending()) return reply;
    if (!request.has_heartbeat() && IsInterrupted(cluster_)) return Fail(Interruption());
  }
}

absl::StatusOr<proto::CoordinatorReply> Session::AskOnce(const proto::CoordinatorRequest& request) {
  absl::StatusOr<proto::CoordinatorReply> reply = coordinator_.link->Ask(request);
  if (!request.has_join() && IsEndOfJob(reply.status())) job_over_ = true;
  return reply;
}

absl::StatusOr<proto::CoordinatorReply> Session::Meet(proto::CoordinatorRequest request) {
  request.set_serial(++serial_);
  if (std::exchange(may_yield_, false) && request.has_gather())
    request.mutable_gather()->set_yields(true);
  GRADWIRE_ASSIGN_OR_RETURN(proto::CoordinatorReply reply, Ask(std::move(request), patience_));
  yielded_ = reply.yielded();
  if (yielded_) return absl::UnavailableError("the workers have been called together");
  summons_served_ = std::max(summons_served_, reply.summons());
  decisions_.assign(reply.decisions().begin(), reply.decisions().end());
  news_.insert(news_.end(), reply.news().begin(), reply.news().end());
  return reply;
}

template <class Attempt>
auto Session::Retry(const Peer& peer, absl::Duration patience, Attempt attempt)
    -> decltype(attempt()) {
  // A peer that is out of reach fails each attempt within a fifth of the timeout. In a longer one
  // the link was slow or this process frozen, and neither is held against the peer.
  CappedClock clock(absl::Now());
  absl::Time deadline = absl::InfiniteFuture();
  for (absl::Duration pause = absl::Milliseconds(1);; pause = std::min(2 * pause, kLongestPause)) {
    GRADWIRE_RETURN_IF_ERROR(status());
    auto result = attempt();
    if (result.ok()) return result;
    const absl::Status& failure = result.status();
    // The coordinator's verdicts on the job speak for themselves.
    if (&peer == &coordinator_ && absl::IsAborted(failure)) return failure;
    if (&peer == &coordinator_ && absl::IsFailedPrecondition(failure)) return Explain(failure);
    if (!absl::IsUnavailable(failure)) return Annotate(peer.name, failure);
    if (IsInterrupted(cluster_)) return Interruption();
    const absl::Time now = clock.Read(absl::Now(), cluster_.timeout / 5 + kLongestPause);
    deadline = std::min(deadline, now + patience);
    if (now >= deadline) {
      return Explain(Annotate(
          absl::StrCat(peer.name, " could not be reached for ", absl::FormatDuration(patience)),
          failure));
    }
    Pause(pause);
  }
}

absl::Status Session::Explain(const absl::Status& failure) {
  return pause_watch_ ? pause_watch_->Explain(failure) : failure;
}

proto::CoordinatorRequest Session::NewRequest() const {
  proto::CoordinatorRequest request;
  request.set_job(welcome_.job());
  request.set_rank(cluster_.rank);
  request.set_member(welcome_.member());
  request.set_applied(applied_);
  request.set_wait_millis(absl::ToInt64Milliseconds(
      std::clamp(cluster_.timeout / 16, absl::Milliseconds(1), absl::Seconds(1))));
  return request;
}

absl::Status Session::End(const absl::Status& why) {
  {
    const absl::MutexLock lock(&mutex_);
    end_.Update(why);
  }
  if (coordinator_.link) coordinator_.link->Cancel();
  for (const Peer& each : shards_) each.link->Cancel();
  for (const Peer& each : watched_) each.link->Cancel();
  return status();
}

}  // namespace gradwire
