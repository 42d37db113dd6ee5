#include "cc/client/lookout.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"

namespace gradwire {
namespace {

using Reply = proto::CoordinatorReply;

absl::Duration BetweenLooks(const Cluster& cluster) {
  return std::min(cluster.timeout / 20, absl::Milliseconds(250));
}

}  // namespace

SharedRequest LookIn(const proto::View& view, absl::Duration wait) {
  auto request = std::make_shared<proto::CoordinatorRequest>();
  request->mutable_heartbeat();
  request->set_job(view.job());
  request->set_view(view.number());
  request->set_wait_millis(absl::ToInt64Milliseconds(wait));
  return request;
}

absl::Duration LongestHold(const Cluster& cluster) {
  return std::clamp(cluster.timeout / 16, absl::Milliseconds(1), absl::Seconds(1));
}

void Lookout::Follow(const SharedView& view, uint64_t own) {
  const bool has_copies = view->number() > 0;
  std::vector<const Host*> watched;
  std::vector<const Host*> workers;
  std::vector<bool> is_listed(cluster_.servers.size());
  for (const Host& each : view->hosts()) {
    (IsWorker(each) ? workers : watched).push_back(&each);
    if (!IsWorker(each) && each.number() < is_listed.size()) is_listed[each.number()] = true;
  }
  const auto self = absl::c_find_if(workers, [&](const Host* each) { return each->id() == own; });
  if (self != workers.end() && workers.size() > 1)
    watched.push_back(workers[(self - workers.begin() + 1) % workers.size()]);
  {
    const absl::MutexLock lock(&mutex_);
    stopping_.clear();
    spare_.clear();
  }
  for (const Host* each : watched) {
    // The heartbeat does for the coordinator, but cannot tell that it is leaving.
    if ((has_copies || each->id() != view->coordinator()) &&
        !router_.peers().ControlLink(router_.AddressOf(*each))->IsLocal())
      Watch(view, *each, /*is_first=*/true);
  }
  for (uint32_t place = 0; place < is_listed.size(); ++place) {
    if (!is_listed[place]) AwaitReturn(view, HostOfServer(place, cluster_.servers[place], 0));
  }
}

// NOLINTBEGIN(misc-no-recursion): each callback starts the next request.

// The first call is answered at once, so that a refusal counts from then on.
void Lookout::Watch(const SharedView& view, const Host& host, bool is_first) {
  Errand errand = router_.ErrandTo(*view, host);
  errand.awaited = false;
  // With one copy, it is for the coordinator to say whether a worker is silent.
  if (view->number() == 0 && IsWorker(host)) errand.patience = absl::InfiniteDuration();
  const auto take = [this, view, host](const absl::StatusOr<Reply>& reply) {
    if (!reply.ok()) {
      if (view == router_.view()) events_.on_failure(reply.status());
      return;
    }
    // One that was leaving has been started again before anybody noticed.
    if (reply->pending() && host.is_leaving() && !IsWorker(host)) {
      events_.on_death(view->number(), host);
      return;
    }
    if (reply->pending()) {
      Watch(view, host, /*is_first=*/false);
      return;
    }
    Take(view, host, *reply);
    router_.peers().After(BetweenLooks(cluster_),
                          lifeline_.Tie([=] { Watch(view, host, /*is_first=*/false); }));
  };
  router_.AskHost(view, host, std::move(errand),
                  LookIn(*view, is_first ? absl::ZeroDuration() : LongestHold(cluster_)),
                  lifeline_.Tie(take));
}

void Lookout::AwaitReturn(const SharedView& view, const Host& server) {
  Errand errand{NameOf(server), server.address()};
  errand.is_wanted = router_.ErrandTo(*view, server).is_wanted;
  const auto take = [this, view, server](const absl::StatusOr<Reply>& reply) {
    router_.peers().After(BetweenLooks(cluster_),
                          lifeline_.Tie([=] { AwaitReturn(view, server); }));
    const absl::MutexLock lock(&mutex_);
    if (view != router_.view()) return;
    spare_.erase(server.number());
    if (reply.ok() && reply->pending()) spare_.insert(server.number());
  };
  router_.peers().Ask(std::move(errand), LookIn(*view, absl::ZeroDuration()), lifeline_.Tie(take));
}

// NOLINTEND(misc-no-recursion)

void Lookout::Take(const SharedView& view, const Host& host, const Reply& reply) {
  if (reply.summons() == 0) return;
  if (view->number() == 0) {
    events_.on_stop();
    return;
  }
  const absl::MutexLock lock(&mutex_);
  if (view == router_.view()) stopping_.insert(host.number());
}

void Lookout::Describe(proto::Wishes& wishes) const {
  const absl::MutexLock lock(&mutex_);
  wishes.mutable_stopping()->Assign(stopping_.begin(), stopping_.end());
  wishes.mutable_spare()->Assign(spare_.begin(), spare_.end());
}

}  // namespace gradwire
