#include "cc/client/steward.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "cc/plan/view.h"

namespace gradwire {
namespace {

// The first may have been decided before the loss.
constexpr int kStepsBeforeRepair = 2;

}  // namespace

bool SomeServerStops(const proto::View& view, const proto::Wishes& wishes) {
  return absl::c_any_of(view.hosts(), [&](const Host& each) {
    return !IsWorker(each) && !each.is_leaving() &&
           absl::c_linear_search(wishes.stopping(), each.number());
  });
}

proto::View Wished(const proto::View& view, const proto::Wishes& wishes, const Cluster& cluster,
                   std::set<uint64_t> leaving) {
  std::set<uint32_t> places(wishes.spare().begin(), wishes.spare().end());
  for (const Host& each : view.hosts()) {
    if (IsWorker(each)) continue;
    places.erase(each.number());
    if (absl::c_linear_search(wishes.stopping(), each.number())) leaving.insert(each.id());
  }
  std::vector<Host> spares;
  for (const uint32_t place : places) {
    if (place < cluster.servers.size())
      spares.push_back(HostOfServer(place, cluster.servers[place], view.number() + 1));
  }
  const proto::View next = Repaired(view, leaving, spares);
  return wishes.store_is_empty() ? Reseeded(next) : next;
}

Steward::Steward(Router& router, const Lookout& lookout, Failover& failover, uint64_t own,
                 std::function<void()> summon)
    : router_(router),
      lookout_(lookout),
      failover_(failover),
      own_(own),
      summon_(std::move(summon)),
      next_look_(peers_.env().Now() + std::min(timeout_ / 4, absl::Seconds(1))) {
  Tick();
}

proto::Wishes Steward::wishes() const {
  proto::Wishes wishes;
  wishes.set_view(router_.view()->number());
  lookout_.Describe(wishes);
  const absl::MutexLock lock(&mutex_);
  if (wishes.view() != view_) return wishes;
  wishes.set_store_is_empty(store_is_empty_);
  if (shuns_spares_) wishes.clear_spare();
  return wishes;
}

void Steward::NoteStep() {
  const absl::MutexLock lock(&mutex_);
  steps_ = std::min(steps_ + 1, kStepsBeforeRepair);
}

void Steward::NoteFailure() {
  const absl::MutexLock lock(&mutex_);
  shuns_spares_ = !shuns_spares_;
}

void Steward::Tick() {  // NOLINT(misc-no-recursion): by a timer.
  const absl::Duration tick = std::min(timeout_ / 64, absl::Milliseconds(50));
  peers_.After(tick, lifeline_.Tie([this] { Tick(); }));
  const SharedView view = router_.view();
  const auto first = absl::c_find_if(
      view->hosts(), [](const Host& each) { return IsWorker(each) && !each.is_leaving(); });
  const bool acts = first != view->hosts().end() && first->id() == own_ && router_.is_settled();
  proto::Wishes seen;
  lookout_.Describe(seen);
  const absl::Time now = peers_.env().Now();

  absl::ReleasableMutexLock lock(&mutex_);
  if (std::exchange(view_, view->number()) != view->number()) {
    steps_ = 0;
    view_since_ = next_try_ = now;
    backoff_ = 4 * tick;
    store_is_empty_ = shuns_spares_ = false;
    weighed_ = "?";
  }
  // Training goes on first, unless the programs are busy elsewhere.
  const bool is_ripe = steps_ >= kStepsBeforeRepair || !seen.stopping().empty() ||
                       now - view_since_ >= std::min(timeout_ / 8, absl::Seconds(1));
  const bool is_due = acts && now >= next_try_ && is_ripe && WantsCopies(*view, seen);
  if (is_looking_ || !(is_due || now >= next_look_)) return;
  is_looking_ = true;
  lock.Release();
  peers_.Propose({}, {}, lifeline_.Tie([=](const absl::StatusOr<proto::View>& stored) {
    TakeStored(view, stored, acts, is_due);
  }));
}

bool Steward::WantsCopies(const proto::View& view, const proto::Wishes& now) {
  if (std::string key = now.SerializeAsString(); key != weighed_) {
    weighed_ = std::move(key);
    // A server that cannot hand its shards over still wants a checkpoint.
    wants_copies_ =
        Wished(view, now, peers_.cluster()).number() != view.number() || SomeServerStops(view, now);
  }
  return wants_copies_;
}

void Steward::TakeStored(const SharedView& view, const absl::StatusOr<proto::View>& stored,
                         bool acts, bool is_due) {
  if (stored.ok() && stored->job() == view->job()) failover_.Follow(*stored);
  const absl::Time now = peers_.env().Now();
  const bool is_empty = acts && stored.ok() && stored->job() == 0;
  absl::ReleasableMutexLock lock(&mutex_);
  is_looking_ = false;
  // Until a restarted store has the view again, a loss would end the job.
  next_look_ = now + (acts ? std::min(timeout_ / 4, absl::Seconds(1)) : timeout_ / 4);
  if (view != router_.view() || !(is_due || is_empty)) return;
  store_is_empty_ = is_empty;
  if (now < next_try_) return;
  next_try_ = now + std::exchange(backoff_, std::min(2 * backoff_, timeout_));
  lock.Release();
  if (stored.ok() || !wishes().stopping().empty()) summon_();
}

}  // namespace gradwire
