#include "cc/client/client.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

using Reply = proto::CoordinatorReply;

constexpr absl::Duration kLongestPause = absl::Milliseconds(250);

// Names a shard as a user knows it.
std::string PeerName(const Cluster& cluster, size_t shard, const std::string& address) {
  return absl::StrCat(cluster.servers.empty() ? "worker " : "server ", shard, " at ", address);
}

// Whether the coordinator's answer is that the job has finished or failed.
bool IsEndOfJob(const absl::Status& answer) {
  return absl::IsOutOfRange(answer) || absl::IsFailedPrecondition(answer);
}

// Returns `request` as a heartbeat that is answered at once.
proto::CoordinatorRequest Probe(proto::CoordinatorRequest request) {
  request.mutable_heartbeat();
  request.set_wait_millis(0);
  return request;
}

template <class T>
std::shared_ptr<const T> Shared(T message) {
  return std::make_shared<const T>(std::move(message));
}

}  // namespace

// NOLINTBEGIN(misc-no-recursion): each callback starts the next request.

template <class Function>
auto Client::Callback(Function function) {
  return lifeline_.Tie([this, function = std::move(function)](auto... arguments) mutable {
    try {
      function(std::move(arguments)...);
    } catch (...) {
      End(CurrentExceptionAsStatus()).IgnoreError();
    }
  });
}

template <class T>
void Client::Persist(Tries tries, const std::function<void(Done<T>)>& attempt,
                     const Done<T>& done) {
  if (!status().ok()) return;
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of a std::function.
  attempt(Callback([this, tries, attempt, done](absl::StatusOr<T> result) mutable {
    if (result.ok()) return done(std::move(result));
    if (const absl::Status verdict = Judge(tries, result.status()); !verdict.ok())
      return done(verdict);
    if (tries.awaited) Stall();
    const absl::Duration pause =
        std::exchange(tries.pause, std::min(2 * tries.pause, kLongestPause));
    env_.After(pause, Callback([this, tries, attempt, done] { Persist(tries, attempt, done); }));
  }));
}

absl::StatusOr<std::unique_ptr<Client>> Client::Join(const Cluster& cluster,
                                                     const std::shared_ptr<const Plan>& plan,
                                                     bool recovering,
                                                     std::function<void()> on_summons) {
  if (!cluster.connect)
    return Invalid(
        "the cluster has no way to connect. Make it with ClusterFromEnvironment, or call UseGrpc "
        "on it");
  GRADWIRE_ASSIGN_OR_RETURN(std::unique_ptr<Network> network, cluster.connect(cluster));
  auto client =
      absl::WrapUnique(new Client(cluster, *plan, std::move(network), std::move(on_summons)));
  GRADWIRE_RETURN_IF_ERROR(client->Enter(recovering));
  return client;
}

Client::Client(Cluster cluster, Plan plan, std::unique_ptr<Network> network,
               std::function<void()> on_summons)
    : cluster_(std::move(cluster)),
      env_(EnvOf(cluster_)),
      plan_(std::move(plan)),
      view_(View::Deal(plan_)),
      patience_(cluster_.timeout * 0.65),
      on_summons_(std::move(on_summons)),
      coordinator_address_(cluster_.servers.empty() ? cluster_.address : cluster_.servers[0]),
      network_(std::move(network)),
      coordinator_{PeerName(cluster_, 0, coordinator_address_),
                   network_->Connect(coordinator_address_)} {}

Client::~Client() {
  Fail(absl::CancelledError("it was closed before it had finished")).IgnoreError();
  if (job_over_) CloseShards();
}

void Client::Adopt(Plan chosen) {
  absl::c_move(chosen.tensors, plan_.tensors.begin());
  chosen.tensors = std::move(plan_.tensors);
  plan_ = std::move(chosen);
  view_.holders = View::Deal(plan_).holders;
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
  GRADWIRE_ASSIGN_OR_RETURN(
      const Reply reply,
      Ask(std::move(request), recovering ? cluster_.timeout : cluster_.start_timeout));
  welcome_ = reply.welcome();
  view_.epoch = welcome_.epoch();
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

  pause_watch_.emplace(env_, cluster_.timeout);
  for (size_t i = 1; i < cluster_.servers.size(); ++i) {
    if (!shards_[i].link->IsLocal())
      watched_.push_back({shards_[i].name, network_->Connect(cluster_.servers[i])});
  }
  for (const Peer& server : watched_) Watch(server);
  Beat();
  return absl::OkStatus();
}

// The coordinator leaves a heartbeat unanswered until there is a summons.
void Client::Beat() {
  proto::CoordinatorRequest heartbeat = NewRequest();
  heartbeat.mutable_heartbeat()->set_summons(summons_heard_);
  Insist(Shared(std::move(heartbeat)), patience_, [this](const Reply& reply) {
    summons_heard_ = reply.summons();
    on_summons_();
    Beat();
  });
}

absl::Status Client::Confirm() { return Ask(Probe(NewRequest()), patience_).status(); }

void Client::Summon() {
  proto::CoordinatorRequest request = NewRequest();
  request.mutable_summon();
  Insist(Shared(std::move(request)), patience_, [](const Reply& /*reply*/) {});
}

// The coordinator hears from every worker, and so from hosted shards, but from no other server.
void Client::Watch(const Peer& server) {
  const auto probe = [&server](const Done<Reply>& done) {
    server.link->Ask(Probe({}), [done](const absl::StatusOr<Reply>& answer) {
      // To say that it knows no such job is a sign of life.
      done(absl::IsUnavailable(answer.status()) ? answer : answer.value_or(Reply()));
    });
  };
  Persist<Reply>({&server, patience_, /*awaited=*/false, CappedClock(env_.Now())}, probe,
                 [this, &server](const absl::StatusOr<Reply>& answer) {
                   if (!answer.ok()) StartFailing(answer.status());
                   if (answer.ok() && answer->summons() > 0) Summon();
                   // It does nothing once the client has ended.
                   env_.After(std::min(cluster_.timeout / 20, absl::Seconds(1)),
                              Callback([this, &server] { Watch(server); }));
                 });
}

void Client::Insist(const Request& request, absl::Duration patience,
                    const std::function<void(Reply)>& done) {
  const bool awaited = !request->has_heartbeat() && !request->has_summon();
  Persist<Reply>(
      {&coordinator_, patience, awaited, CappedClock(env_.Now())},
      [this, request](Done<Reply> then) { coordinator_.link->Ask(*request, std::move(then)); },
      [this, request, patience, awaited, done](absl::StatusOr<Reply> reply) {
        if (!request->has_join() && IsEndOfJob(reply.status())) job_over_ = true;
        answers_ += reply.ok() ? 1 : 0;
        if (!reply.ok()) {
          End(reply.status()).IgnoreError();
        } else if (!reply->pending() || request->wait_millis() == 0) {
          done(*std::move(reply));
        } else {
          if (awaited) Stall();
          Insist(request, patience, done);
        }
      });
}

// NOLINTEND(misc-no-recursion)

absl::Status Client::Judge(Tries& tries, const absl::Status& failure) {
  // The coordinator's verdicts on the job speak for themselves.
  if (tries.peer == &coordinator_ && absl::IsAborted(failure)) return failure;
  if (tries.peer == &coordinator_ && absl::IsFailedPrecondition(failure)) return Explain(failure);
  if (!absl::IsUnavailable(failure)) return Annotate(tries.peer->name, failure);
  // A peer that is out of reach fails each try within a fifth of the timeout. In a longer one the
  // link was slow or this process frozen, and neither is held against the peer.
  const absl::Time now = tries.clock.Read(env_.Now(), cluster_.timeout / 5 + kLongestPause);
  // A heartbeat's bad luck does not count while other requests get through.
  if (const uint64_t answers = answers_; !tries.awaited && tries.peer == &coordinator_ &&
                                         std::exchange(tries.answers, answers) != answers)
    tries.deadline = absl::InfiniteFuture();
  tries.deadline = std::min(tries.deadline, now + tries.patience);
  if (now < tries.deadline) return absl::OkStatus();
  return Explain(Annotate(absl::StrCat(tries.peer->name, " could not be reached for ",
                                       absl::FormatDuration(tries.patience)),
                          failure));
}

absl::Status Client::Await(absl::FunctionRef<bool()> done) {
  const absl::Cleanup report = [this, start = env_.Now()] {
    if (cluster_.on_wait) cluster_.on_wait(env_.Now() - start);
  };
  do {
    const absl::MutexLock lock(&mutex_);
    env_.Await(mutex_, [&, seen = stalls_]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return done() || (end_.ok() ? stalls_ != seen : !telling_);
    });
    if (done()) return absl::OkStatus();
    if (!end_.ok()) return end_;
  } while (!cluster_.interrupted || !cluster_.interrupted());
  return Fail(absl::CancelledError("its thread was interrupted while it waited"));
}

void Client::Notify(absl::FunctionRef<void()> change) {
  const absl::MutexLock lock(&mutex_);
  change();
}

void Client::Stall() {
  const absl::MutexLock lock(&mutex_);
  ++stalls_;
}

void Client::Pause(absl::Duration longest) {
  const absl::MutexLock lock(&mutex_);
  env_.AwaitFor(
      mutex_, [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !end_.ok(); }, longest);
}

absl::StatusOr<Reply> Client::Ask(proto::CoordinatorRequest request, absl::Duration patience) {
  // The answer may come after this has returned.
  const auto answer = std::make_shared<std::unique_ptr<Reply>>();
  Insist(Shared(std::move(request)), patience, [this, answer](Reply reply) {
    const absl::MutexLock lock(&mutex_);
    *answer = std::make_unique<Reply>(std::move(reply));
  });
  const auto answered = [&] { return *answer != nullptr; };
  absl::Status status = Await(answered);
  // News of another worker's failure can overtake the answer that would show its cause.
  const bool overtaken = job_over_ && absl::IsFailedPrecondition(status);
  const absl::MutexLock lock(&mutex_);
  if (overtaken) env_.AwaitFor(mutex_, answered, std::min(cluster_.timeout / 32, kLongestPause));
  if (!answered()) return status;
  return std::move(**answer);
}

absl::StatusOr<Reply> Client::Meet(proto::CoordinatorRequest request) {
  request.set_serial(++serial_);
  GRADWIRE_ASSIGN_OR_RETURN(Reply reply, Ask(std::move(request), patience_));
  if (reply.yielded()) return reply;
  summons_served_ = std::max<uint64_t>(summons_served_, reply.summons());
  last_checkpoint_ = std::max(last_checkpoint_, reply.checkpoint());
  partial_ = reply.partial_checkpoint();
  decisions_.assign(reply.decisions().begin(), reply.decisions().end());
  for (const std::string& line : reply.news()) env_.Warn(line);
  return reply;
}

absl::Status Client::Yield() {
  yielded_ = true;
  return absl::UnavailableError("the workers have been called together");
}

absl::StatusOr<proto::Verdict> Client::Vote(proto::Vote vote) {
  may_yield_ = yielded_ = false;
  GRADWIRE_ASSIGN_OR_RETURN(const auto verdict, VoteAside(std::move(vote)));
  if (!verdict) return Yield();
  return *verdict;
}

absl::StatusOr<std::optional<proto::Verdict>> Client::VoteAside(proto::Vote vote) {
  proto::CoordinatorRequest request = NewRequest();
  vote.set_epoch(view_.epoch);
  *request.mutable_vote() = std::move(vote);
  GRADWIRE_ASSIGN_OR_RETURN(const Reply reply, Meet(std::move(request)));
  if (reply.yielded()) return std::nullopt;
  view_.epoch = reply.verdict().epoch();
  return reply.verdict();
}

absl::StatusOr<std::vector<proto::Contribution>> Client::Gather(proto::Gather gather) {
  proto::CoordinatorRequest request = NewRequest();
  const bool in_background = !gather.background_members().empty();
  if (in_background) {
    request.set_serial(++background_serial_);
  } else {
    gather.set_yields(std::exchange(may_yield_, false));
    yielded_ = false;
  }
  *request.mutable_gather() = std::move(gather);
  GRADWIRE_ASSIGN_OR_RETURN(const Reply reply, in_background ? Ask(std::move(request), patience_)
                                                             : Meet(std::move(request)));
  if (reply.yielded()) return Yield();
  if (reply.gathered().empty()) return Fail(absl::InternalError("a gathering had nobody in it"));
  return std::vector<proto::Contribution>(reply.gathered().begin(), reply.gathered().end());
}

absl::StatusOr<std::vector<proto::Contribution>> Client::Gather(std::string purpose,
                                                                std::string payload) {
  proto::Gather gather;
  gather.set_purpose(std::move(purpose));
  gather.set_payload(std::move(payload));
  return Gather(std::move(gather));
}

absl::Status Client::Leave() {
  proto::CoordinatorRequest request = NewRequest();
  request.mutable_leave();
  const absl::Status status = Meet(std::move(request)).status();
  return absl::IsOutOfRange(status) ? absl::OkStatus() : status;
}

// Under the client's `mutex_`, but for `made`.
struct Client::Calls {
  Replies replies;
  size_t made = 0;
  size_t answered = 0;
  absl::Status failure;
};

std::shared_ptr<Client::Calls> Client::Start(Requests requests) {
  auto calls = std::make_shared<Calls>(Calls{Replies(shards_.size())});
  // A shard of this process works on this thread, while the others' requests are on their way.
  for (const bool here : {false, true}) {
    for (size_t shard = 0; shard < shards_.size(); ++shard) {
      const Peer& peer = shards_[shard];
      if (peer.link->IsLocal() != here || requests[shard].empty()) continue;
      for (proto::ShardRequest& request : requests[shard]) {
        request.set_job(welcome_.job());
        request.set_rank(cluster_.rank);
      }
      ++calls->made;
      Persist<ShardReplies>(
          {&peer, patience_, /*awaited=*/true, CappedClock(env_.Now())},
          [&peer, own = Shared(std::move(requests[shard]))](Done<ShardReplies> done) {
            peer.link->Call(own, std::move(done));
          },
          [this, calls, shard](absl::StatusOr<ShardReplies> replies) {
            const absl::MutexLock lock(&mutex_);
            calls->failure.Update(replies.status());
            if (replies.ok()) calls->replies[shard] = *std::move(replies);
            ++calls->answered;
          });
    }
  }
  return calls;
}

absl::StatusOr<Client::Replies> Client::Finish(Calls& calls) {
  GRADWIRE_RETURN_IF_ERROR(
      Await([&] { return calls.answered == calls.made || !calls.failure.ok(); }));
  absl::ReleasableMutexLock lock(&mutex_);
  const absl::Status failure = calls.failure;
  lock.Release();
  if (!failure.ok()) return Fail(CauseOfShardFailure(failure));
  GRADWIRE_RETURN_IF_ERROR(status());
  return std::move(calls.replies);
}

// A shard also forgets a job when another worker, which heard of its end first, has closed it.
absl::Status Client::CauseOfShardFailure(const absl::Status& failure) {
  if (!absl::IsNotFound(failure) || !status().ok()) return failure;
  const absl::Status answer = AwaitResult<Reply>(env_, [&](Done<Reply> done) {
                                coordinator_.link->Ask(Probe(NewRequest()), std::move(done));
                              }).status();
  if (!IsEndOfJob(answer)) return failure;
  job_over_ = true;
  return Explain(answer);
}

// Every worker does this, since any other may have died. If none can, the reservation runs out.
void Client::CloseShards() {
  proto::ShardRequest close;
  close.set_job(welcome_.job());
  close.mutable_close();
  for (const std::string& address : cluster_.servers) {
    CatchAsStatus([&] {
      const std::unique_ptr<Link> link = network_->Connect(address);
      return AwaitResult<ShardReplies>(env_,
                                       [&](Done<ShardReplies> done) {
                                         link->Call(Shared(ShardRequests{close}), std::move(done));
                                       })
          .status();
    }).IgnoreError();
  }
}

void Client::MarkApplied() {
  if (!decisions_.empty()) applied_ = decisions_.back().version();
  decisions_.clear();
}

absl::Status Client::Fail(const absl::Status& why) {
  StartFailing(why);
  const absl::MutexLock lock(&mutex_);
  env_.Await(mutex_, [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !telling_; });
  return end_;
}

void Client::StartFailing(const absl::Status& why) {
  {
    // First, so that the job's answer does not take the place of this failure.
    const absl::MutexLock lock(&mutex_);
    if (!end_.ok()) return;
    end_ = why;
    telling_ = welcome_.job() != 0;
    if (!telling_) return;
  }
  const Done<Reply> told = [this, why](const absl::StatusOr<Reply>& answer) {
    // NotFound says that this was the last worker, unless a server has lost the job.
    if (IsEndOfJob(answer.status()) ||
        (absl::IsNotFound(answer.status()) && !absl::IsNotFound(why)))
      job_over_ = true;
    const absl::MutexLock lock(&mutex_);
    telling_ = false;
  };
  try {
    proto::CoordinatorRequest request = NewRequest();
    request.set_wait_millis(0);
    request.mutable_fail()->set_reason(why.message());
    request.mutable_fail()->set_server_restarted(absl::IsNotFound(why));
    coordinator_.link->Ask(request, lifeline_.Tie(told));
  } catch (...) {
    told(CurrentExceptionAsStatus());
  }
}

absl::Status Client::End(const absl::Status& why) {
  const absl::MutexLock lock(&mutex_);
  end_.Update(why);
  return end_;
}

absl::Status Client::status() const {
  const absl::MutexLock lock(&mutex_);
  return end_;
}

bool Client::MayRejoin() const {
  return !cluster_.servers.empty() && (absl::IsAborted(status()) || absl::IsNotFound(status()));
}

absl::Status Client::Explain(const absl::Status& failure) {
  return pause_watch_ ? pause_watch_->Explain(failure) : failure;
}

proto::CoordinatorRequest Client::NewRequest() const {
  proto::CoordinatorRequest request;
  request.set_job(welcome_.job());
  request.set_rank(cluster_.rank);
  request.set_member(welcome_.member());
  request.set_applied(applied_);
  request.set_wait_millis(absl::ToInt64Milliseconds(
      std::clamp(cluster_.timeout / 16, absl::Milliseconds(1), absl::Seconds(1))));
  return request;
}

}  // namespace gradwire
