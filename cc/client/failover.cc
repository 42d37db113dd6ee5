#include "cc/client/failover.h"

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/plan/plan.h"

namespace gradwire {
namespace {

using Reply = proto::CoordinatorReply;

// Those that may have a shard, or be the coordinator.
std::set<uint64_t> Fenced(const proto::View& view) {
  std::set<uint64_t> ids = {view.coordinator()};
  for (const proto::View::Holders& each : view.shards())
    ids.insert(each.hosts().begin(), each.hosts().end());
  return ids;
}

}  // namespace

// The answers of a view's holders.
struct Failover::Fencing {
  // Returns true for the last. `report` is then whole.
  bool Add(const ShardReplies& replies) {
    const absl::MutexLock lock(&mutex);
    for (const proto::ShardReply& reply : replies) {
      if (reply.has_version()) report.set_applied(std::min(report.applied(), reply.version()));
      for (const proto::Decision& each : reply.decisions()) {
        if (!seen[each.version()].has_clip_factor()) seen[each.version()] = each;
      }
    }
    if (--awaited > 0) return false;
    if (report.applied() == std::numeric_limits<uint64_t>::max()) report.clear_applied();
    for (auto& [version, each] : seen) *report.mutable_report()->add_decisions() = std::move(each);
    return true;
  }

  absl::Mutex mutex;
  size_t awaited = 0;
  std::map<uint64_t, proto::Decision> seen;
  proto::CoordinatorRequest report;
};

// Which hosts have answered a canvass.
struct Failover::Poll {
  // Returns true for the last.
  bool Add(const Host& host, bool has_answered) {
    const absl::MutexLock lock(&mutex);
    if (!has_answered) silent.push_back(host);
    return --awaited == 0;
  }

  absl::Mutex mutex;
  size_t awaited = 0;
  std::vector<Host> silent;
};

Failover::Failover(Router& router, Lookout& lookout, proto::CoordinatorRequest own, bool is_founder,
                   Events events)
    : router_(router),
      lookout_(lookout),
      own_(std::move(own)),
      events_(std::move(events)),
      is_founding_(is_founder) {}

// NOLINTBEGIN(misc-no-recursion): each callback starts the next request.

void Failover::Follow(const proto::View& view) {
  if (view.job() != own_.job()) {
    events_.on_end(absl::FailedPreconditionError(
        absl::StrCat("the job's view must change, but the store at ", peers_.cluster().store,
                     view.job() == 0 ? " has just been restarted, and no longer has it"
                                     : " has given its name to another job",
                     ". A restart resumes from the last checkpoint")));
    return;
  }
  if (!view.end().empty()) {
    events_.on_end(absl::FailedPreconditionError(view.end()));
    return;
  }
  const proto::JobSpec& spec = own_.join().spec();
  if (!IsWhole(view, spec.servers() > 0 ? spec.servers() : spec.workers())) {
    events_.on_end(absl::InternalError("it has been sent a view that makes no sense"));
    return;
  }

  const auto shared = std::make_shared<const proto::View>(view);
  absl::ReleasableMutexLock lock(&mutex_);
  const SharedView before = router_.view();
  if (before && before->number() >= view.number()) return;
  proto::Report heard = router_.Hold(shared);
  is_canvassing_ = has_proposed_ = false;
  lock.Release();
  if (FindHost(view, own_.join().token()) == nullptr) {
    events_.on_end(absl::AbortedError(absl::StrCat("the job has gone on without worker ",
                                                   own_.rank(), ", which could not be reached")));
    return;
  }
  if (before) Log(*before, view);
  if (before) Dismiss(*before, view);
  lookout_.Follow(shared, own_.join().token());
  Fence(shared, std::move(heard));
}

void Failover::Log(const proto::View& before, const proto::View& view) const {
  for (const proto::View::Change& each : view.changes()) {
    if (each.view() <= before.number()) continue;
    peers_.env().Log(view.losses() > before.losses() ? Env::Level::kWarning : Env::Level::kNotice,
                     absl::StrCat("View ", each.view(), ": ", each.what()));
  }
}

// Lets those that are no longer needed free their shards, if they can hear.
void Failover::Dismiss(const proto::View& before, const proto::View& view) {
  const std::set<uint64_t> were_fenced = Fenced(before);
  const std::set<uint64_t> are_fenced = Fenced(view);
  std::set<std::string> addresses;
  for (const Host& each : view.hosts()) addresses.insert(router_.AddressOf(each));
  for (const Host& each : before.hosts()) {
    const std::string& address = router_.AddressOf(each);
    if (IsWorker(each) && addresses.count(address) == 0) {
      peers_.Forget(address);
    } else if (were_fenced.count(each.id()) > 0 && are_fenced.count(each.id()) == 0) {
      peers_.Call({NameOf(each), address, peers_.cluster().timeout / 16},
                  FenceFor(view, each.id(), /*is_new=*/false), [](const auto& /*replies*/) {});
    }
  }
}

std::shared_ptr<const ShardRequests> Failover::FenceFor(const proto::View& view, uint64_t host,
                                                        bool is_new) const {
  auto requests = std::make_shared<ShardRequests>(1);
  requests->front().set_job(view.job());
  requests->front().set_view(view.number());
  proto::ShardRequest::Fence& fence = *requests->front().mutable_fence();
  *fence.mutable_view() = view;
  fence.set_host(host);
  fence.set_is_new(is_new);
  fence.set_coordinator(FoundingAddress(peers_.cluster()));
  fence.set_protocol(kProtocolVersion);
  return requests;
}

void Failover::Fence(const SharedView& view, proto::Report heard) {
  const std::set<uint64_t> hosts = Fenced(*view);
  const auto fencing = std::make_shared<Fencing>();
  fencing->awaited = hosts.size();
  for (proto::Decision& each : std::exchange(*heard.mutable_decisions(), {}))
    fencing->seen[each.version()] = std::move(each);
  *heard.mutable_view() = *view;
  *heard.mutable_join() = own_.join();
  fencing->report = own_;
  *fencing->report.mutable_report() = std::move(heard);
  fencing->report.set_view(view->number());
  fencing->report.set_applied(std::numeric_limits<uint64_t>::max());

  absl::ReleasableMutexLock lock(&mutex_);
  const bool is_new = is_founding_;
  lock.Release();
  const auto take = [this, view, fencing](const absl::StatusOr<ShardReplies>& replies) {
    if (!replies.ok()) {
      End(view->number(), replies.status());
      return;
    }
    if (fencing->Add(*replies)) Report(view, fencing->report);
  };
  for (const uint64_t id : hosts)
    router_.CallHost(view, *FindHost(*view, id), FenceFor(*view, id, is_new), lifeline_.Tie(take));
}

void Failover::Report(const SharedView& view, const proto::CoordinatorRequest& report) {
  const Host& coordinator = *FindHost(*view, view->coordinator());
  Errand errand = router_.ErrandTo(*view, coordinator);
  errand.to_coordinator = true;
  const auto shared = std::make_shared<const proto::CoordinatorRequest>(report);
  const auto take = [this, view, shared](const absl::StatusOr<Reply>& reply) {
    if (!reply.ok()) {
      End(view->number(), reply.status());
      return;
    }
    if (reply->pending()) {
      Report(view, *shared);
      return;
    }
    {
      const absl::MutexLock lock(&mutex_);
      is_founding_ = false;
    }
    router_.Resume(view->number());
    events_.on_settled();
  };
  router_.AskHost(view, coordinator, std::move(errand), shared, lifeline_.Tie(take));
}

void Failover::TakeDeath(uint64_t view, const Host& host) {
  const Gone gone = {{host.id(), "has died"}};
  absl::ReleasableMutexLock lock(&mutex_);
  const bool waits = expects_end_;
  lock.Release();
  if (!waits) {
    Drop(view, gone);
    return;
  }
  peers_.After(std::min(peers_.cluster().timeout / 16, absl::Milliseconds(250)),
               lifeline_.Tie([this, view, gone] { Drop(view, gone); }));
}

// To a worker whose own link is cut, it is the others that are silent. So it asks them all, and
// proposes nothing unless those that answer hold every shard.
void Failover::Canvass(uint64_t view) {
  absl::ReleasableMutexLock lock(&mutex_);
  const SharedView own = router_.view();
  if (own->number() != view || has_proposed_ || std::exchange(is_canvassing_, true)) return;
  lock.Release();
  Ring(own, {own->hosts().begin(), own->hosts().end()}, /*is_last_round=*/false);
}

// The second round spares those that seemed silent only because this worker's link was cut during
// the first. So it starts once the store has answered, which may also say that the others have gone
// on without this one.
void Failover::Ring(const SharedView& view, const std::vector<Host>& hosts, bool is_last_round) {
  const auto poll = std::make_shared<Poll>();
  poll->awaited = hosts.size();
  const auto conclude = [this, view, poll, is_last_round] {
    Gone gone;
    for (const Host& each : poll->silent) gone[each.id()] = "could not be reached";
    const bool can_go_on = !gone.empty() && Without(*view, gone).end().empty();
    if (can_go_on && is_last_round) {
      Drop(view->number(), gone);
      return;
    }
    const auto take = [this, view, poll, can_go_on](const absl::StatusOr<proto::View>& stored) {
      if (stored.ok() && stored->job() == view->job()) Follow(*stored);
      if (can_go_on && stored.ok() && view == router_.view()) {
        Ring(view, poll->silent, true);
        return;
      }
      const absl::MutexLock lock(&mutex_);
      if (view == router_.view()) is_canvassing_ = false;
    };
    Errand errand;
    errand.patience = peers_.cluster().timeout / 32;
    peers_.Propose(std::move(errand), {}, lifeline_.Tie(take));
  };
  for (const Host& host : hosts) {
    peers_.Ask({NameOf(host), router_.AddressOf(host), peers_.cluster().timeout / 32},
               LookIn(*view, absl::ZeroDuration()),
               lifeline_.Tie([poll, host, conclude](const absl::StatusOr<Reply>& reply) {
                 if (poll->Add(host, reply.ok())) conclude();
               }));
  }
}

// Whoever else is gone is found again under the next view.
void Failover::Drop(uint64_t view, const Gone& gone) {
  absl::ReleasableMutexLock lock(&mutex_);
  const SharedView own = router_.view();
  if (own->number() != view || std::exchange(has_proposed_, true)) return;
  lock.Release();
  Propose(*own, Without(*own, gone));
}

void Failover::Propose(const proto::View& stored, const proto::View& next) {
  const SharedView own = router_.view();
  Errand errand;
  errand.patience = peers_.cluster().timeout * 0.65;
  errand.awaited = true;
  const auto take = [this, own, next](const absl::StatusOr<proto::View>& decided) {
    if (decided.ok()) {
      if (decided->job() == own->job() || own == router_.view()) Follow(*decided);
    } else if (!next.end().empty()) {
      End(own->number(), absl::FailedPreconditionError(next.end()));
    } else {
      End(own->number(),
          Annotate(absl::StrCat("the job needs a new view (", next.changes().rbegin()->what(), ")"),
                   decided.status()));
    }
  };
  peers_.Propose(std::move(errand), ProposalOf(stored, next), lifeline_.Tie(take));
}

// NOLINTEND(misc-no-recursion)

void Failover::End(uint64_t view, const absl::Status& why) {
  if (router_.view()->number() == view) events_.on_end(why);
}

void Failover::ExpectEnd() {
  const absl::MutexLock lock(&mutex_);
  expects_end_ = true;
}

}  // namespace gradwire
