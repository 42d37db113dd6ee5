#include "cc/client/client.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/plan/deal.h"
#include "cc/server/server.h"

namespace gradwire {
namespace {

using Reply = proto::CoordinatorReply;

constexpr absl::Duration kMoment = absl::Milliseconds(250);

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

// Whether only the holder that it was first sent to can serve it.
bool IsPinned(const proto::ShardRequest& request) {
  return request.has_fetch() || request.has_scan() ||
         request.read().what() == proto::ShardRequest::Read::SNAPSHOT;
}

}  // namespace

Client::Client(Cluster cluster, Plan plan, std::unique_ptr<Network> network,
               std::function<void()> on_summons)
    : cluster_(std::move(cluster)),
      env_(EnvOf(cluster_)),
      plan_(std::move(plan)),
      shards_(DealParts(plan_)),
      on_summons_(std::move(on_summons)),
      network_(std::move(network)),
      peers_(env_, cluster_, *network_, AsOwner()),
      // With one copy, a job that saves goes back to its checkpoint once the server has returned.
      router_(peers_, !has_copies_ && plan_.spec.has_checkpoint_every_steps(), RouterEvents()),
      lookout_(router_, {lifeline_.Tie([this](const absl::Status& why) { StartFailing(why); }),
                         lifeline_.Tie([this] { Summon(); }),
                         lifeline_.Tie([this](uint64_t view, const Host& host) {
                           TakeDeath(view, host, {});
                         })}) {}

Peers::Owner Client::AsOwner() {
  return {[this] { return !status().ok(); },
          lifeline_.Tie([this](const absl::Status& why) { End(why); }), [this] { Stall(); },
          [this](const absl::Status& failure) { return Explain(failure); }};
}

Router::Events Client::RouterEvents() {
  return {lifeline_.Tie([this](const proto::View& newer) {
            failover_ ? failover_->Follow(newer)
                      : End(absl::InternalError("it has been sent a view, but has one copy"));
          }),
          lifeline_.Tie([this](uint64_t view, const Host& host, const absl::Status& sign) {
            TakeDeath(view, host, sign);
          }),
          lifeline_.Tie([this](uint64_t view) {
            if (failover_) failover_->Canvass(view);
          })};
}

Client::~Client() {
  Fail(absl::CancelledError("it was closed before it had finished")).IgnoreError();
  if (job_over_) CloseShards();
  lifeline_.Cut();
}

void Client::Adopt(Plan chosen) {
  absl::c_move(chosen.tensors, plan_.tensors.begin());
  chosen.tensors = std::move(plan_.tensors);
  plan_ = std::move(chosen);
  shards_ = DealParts(plan_);
}

// NOLINTBEGIN(misc-no-recursion): each callback starts the next request.

// The coordinator leaves a heartbeat unanswered until there is a summons.
void Client::Beat() {
  proto::CoordinatorRequest heartbeat = NewRequest();
  heartbeat.mutable_heartbeat()->set_summons(summons_heard_);
  Insist(Shared(std::move(heartbeat)), [this](const Reply& reply) {
    summons_heard_ = reply.summons();
    on_summons_();
    Beat();
  });
}

absl::Status Client::Confirm() { return Ask(Probe(NewRequest())).status(); }

void Client::Summon() {
  proto::CoordinatorRequest request = NewRequest();
  request.mutable_summon();
  Insist(Shared(std::move(request)), [](const Reply& /*reply*/) {});
}

void Client::Insist(const SharedRequest& request, const std::function<void(Reply)>& done) {
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of a std::function.
  router_.Ask(request, lifeline_.Tie([this, request, done](absl::StatusOr<Reply> reply) {
    if (!reply.ok()) {
      HearEnd(reply.status());
    } else if (!reply->pending() || request->wait_millis() == 0) {
      done(*std::move(reply));
    } else {
      if (!request->has_heartbeat() && !request->has_summon()) Stall();
      Insist(request, done);
    }
  }));
}

// NOLINTEND(misc-no-recursion)

void Client::TakeDeath(uint64_t view, const Host& host, const absl::Status& sign) {
  if (failover_) {
    failover_->TakeDeath(view, host);
    return;
  }
  const std::string how =
      absl::StrCat(" could not be reached: ", sign.message(),
                   IsWorker(host) ? "" : ". There is no checkpoint to go back to");
  const std::string name = router_.ErrandTo(*router_.view(), host).name;
  if (host.id() == router_.view()->coordinator()) {
    End(Explain(absl::UnavailableError(name + how)));
    return;
  }
  // The coordinator may know that it has failed for another reason, or has finished.
  proto::CoordinatorRequest request = NewRequest();
  request.mutable_fail()->set_dead_shard(host.number());
  request.mutable_fail()->set_reason((IsWorker(host) ? "at " + host.address() : name) + how);
  Insist(Shared(std::move(request)), [](const Reply& /*reply*/) {});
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

absl::StatusOr<Reply> Client::Ask(proto::CoordinatorRequest request) {
  // The answer may come after this has returned.
  const auto answer = std::make_shared<std::unique_ptr<Reply>>();
  Insist(Shared(std::move(request)), [this, answer](Reply reply) {
    const absl::MutexLock lock(&mutex_);
    *answer = std::make_unique<Reply>(std::move(reply));
  });
  const auto answered = [&] { return *answer != nullptr; };
  absl::Status status = Await(answered);
  // News of another worker's failure can overtake the answer that would show its cause.
  const bool overtaken = job_over_ && absl::IsFailedPrecondition(status);
  const absl::MutexLock lock(&mutex_);
  if (overtaken) env_.AwaitFor(mutex_, answered, std::min(cluster_.timeout / 32, kMoment));
  if (!answered()) return status;
  return std::move(**answer);
}

absl::StatusOr<Reply> Client::Meet(proto::CoordinatorRequest request) {
  request.set_serial(++serial_);
  GRADWIRE_ASSIGN_OR_RETURN(Reply reply, Ask(std::move(request)));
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
  vote.set_epoch(epoch_);
  *request.mutable_vote() = std::move(vote);
  GRADWIRE_ASSIGN_OR_RETURN(const Reply reply, Meet(std::move(request)));
  if (reply.yielded()) return std::nullopt;
  epoch_ = reply.verdict().epoch();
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
  GRADWIRE_ASSIGN_OR_RETURN(const Reply reply,
                            in_background ? Ask(std::move(request)) : Meet(std::move(request)));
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
  if (failover_) failover_->ExpectEnd();
  const absl::Status status = Meet(std::move(request)).status();
  // With two copies, the others may have heard of the end and gone before this one could.
  return absl::IsOutOfRange(status) || (has_copies_ && !absl::IsCancelled(status))
             ? absl::OkStatus()
             : status;
}

// Under the client's `mutex_`, but for `made` and `is_pinned`.
struct Client::Calls {
  Replies replies;
  size_t made = 0;
  size_t answered = 0;
  absl::Status failure;
  bool is_pinned = false;
};

std::shared_ptr<Client::Calls> Client::Start(Requests requests) {
  auto calls = std::make_shared<Calls>(Calls{Replies(requests.size())});
  for (ShardRequests& of_shard : requests) {
    calls->made += of_shard.empty() ? 0 : 1;
    for (proto::ShardRequest& request : of_shard) {
      request.set_job(welcome_.job());
      request.set_rank(cluster_.rank);
      calls->is_pinned |= IsPinned(request);
    }
  }
  router_.Call(std::move(requests),
               [this, calls](uint32_t shard, absl::StatusOr<ShardReplies> replies) {
                 const absl::MutexLock lock(&mutex_);
                 calls->failure.Update(replies.status());
                 if (replies.ok()) calls->replies[shard] = *std::move(replies);
                 ++calls->answered;
               });
  return calls;
}

absl::StatusOr<Client::Replies> Client::Finish(Calls& calls) {
  GRADWIRE_RETURN_IF_ERROR(
      Await([&] { return calls.answered == calls.made || !calls.failure.ok(); }));
  absl::ReleasableMutexLock lock(&mutex_);
  absl::Status failure = calls.failure;
  lock.Release();
  if (has_copies_ && calls.is_pinned && absl::IsAborted(failure)) return failure;
  if (!failure.ok()) return Fail(CauseOfShardFailure(failure));
  GRADWIRE_RETURN_IF_ERROR(status());
  return std::move(calls.replies);
}

// A shard also forgets a job when another worker, which heard of its end first, has closed it.
absl::Status Client::CauseOfShardFailure(const absl::Status& failure) {
  if (!absl::IsNotFound(failure) || !status().ok()) return failure;
  const absl::Status answer = AwaitResult<Reply>(env_, [&](Done<Reply> done) {
                                CoordinatorLink()->Ask(Probe(NewRequest()), std::move(done));
                              }).status();
  if (!IsEndOfJob(answer)) return failure;
  job_over_ = true;
  return Explain(answer);
}

// Every worker does this, since any other may have died. If none can, the reservation runs out.
void Client::CloseShards() {
  proto::ShardRequest close;
  close.set_job(welcome_.job());
  close.set_view(router_.view() ? router_.view()->number() : 0);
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
  if (decisions_.empty()) return;
  applied_ = decisions_.back().version();
  if (steward_) steward_->NoteStep();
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
        (absl::IsNotFound(answer.status()) && !absl::IsNotFound(why) && !has_copies_))
      job_over_ = true;
    Resign();
    const absl::MutexLock lock(&mutex_);
    telling_ = false;
  };
  try {
    proto::CoordinatorRequest request = NewRequest();
    request.set_wait_millis(0);
    request.mutable_fail()->set_reason(why.message());
    request.mutable_fail()->set_server_restarted(absl::IsNotFound(why) && !has_copies_);
    CoordinatorLink()->Ask(request, lifeline_.Tie(told));
  } catch (...) {
    told(CurrentExceptionAsStatus());
  }
}

void Client::HearEnd(const absl::Status& why) {
  if (IsEndOfJob(why)) job_over_ = true;
  End(why);
}

void Client::End(const absl::Status& why) {
  absl::ReleasableMutexLock lock(&mutex_);
  if (!end_.ok()) return;
  end_ = why;
  lock.Release();
  Resign();
}

// The others must not wait for a worker whose process lives on. But if the job is over, they should
// first hear why.
void Client::Resign() {
  Server* const server = network_->Hosted();
  if (!has_copies_ || server == nullptr) return;
  server->Show(0, nullptr);
  if (!job_over_) {
    server->coordinator.Resign();
    return;
  }
  env_.After(cluster_.timeout / 16, lifeline_.Tie([server] { server->coordinator.Resign(); }));
}

absl::Status Client::status() const {
  const absl::MutexLock lock(&mutex_);
  return end_;
}

bool Client::MayRejoin() const {
  return plan_.is_elastic() && (absl::IsAborted(status()) || absl::IsNotFound(status()));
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
  request.set_wait_millis(absl::ToInt64Milliseconds(LongestHold(cluster_)));
  return request;
}

std::shared_ptr<Link> Client::CoordinatorLink() {
  SharedView view = router_.view();
  if (!view) view = Shared(welcome_.view());
  return peers_.ControlLink(router_.AddressOf(*FindHost(*view, view->coordinator())));
}

}  // namespace gradwire
