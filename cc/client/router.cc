#include "cc/client/router.h"

#include <algorithm>
#include <cstddef>

#include "absl/algorithm/container.h"

namespace gradwire {
namespace {

using Reply = proto::CoordinatorReply;
using SharedRequests = std::shared_ptr<const ShardRequests>;

// How long a peer may stay out of reach, in timeouts. With one copy the rest is for noticing. With
// two, it must outlast a change of view.
constexpr double kPatience = 0.65;
constexpr double kPatienceWithCopies = 1.5;

bool InBackground(const proto::CoordinatorRequest& request) {
  return !request.gather().background_members().empty();
}

SharedRequests UnderView(const SharedRequests& requests, uint64_t view) {
  if (requests->front().view() == view) return requests;
  auto copies = std::make_shared<ShardRequests>(*requests);
  for (proto::ShardRequest& each : *copies) each.set_view(view);
  return copies;
}

// Returns what a holder needs of requests whose answer comes from another, or null for nothing.
SharedRequests ForSecondHolder(const SharedRequests& requests) {
  const proto::ShardRequest& last = requests->back();
  if (last.has_look_up() || last.has_scan() || last.has_fetch() || last.has_export_copy())
    return nullptr;
  if (!last.has_read() || last.read().what() == proto::ShardRequest::Read::NORM) return requests;
  if (last.read().decisions().empty()) return nullptr;
  auto apply = std::make_shared<ShardRequests>(1);
  proto::ShardRequest& own = apply->front();
  own.set_job(last.job());
  own.set_rank(last.rank());
  own.set_shard(last.shard());
  own.set_view(last.view());
  *own.mutable_read()->mutable_decisions() = last.read().decisions();
  return apply;
}

// The replies of one shard's holders.
class Tally {
 public:
  explicit Tally(size_t holders) : awaited_(holders) {}

  // Returns true for the last, or for a failure. `replies` are then the result.
  bool Add(bool is_reader, absl::StatusOr<ShardReplies>& replies) {
    if (!replies.ok()) return true;
    const absl::MutexLock lock(&mutex_);
    if (is_reader) read_ = *std::move(replies);
    if (--awaited_ > 0) return false;
    replies = std::move(read_);
    return true;
  }

 private:
  absl::Mutex mutex_;
  size_t awaited_ ABSL_GUARDED_BY(mutex_);
  ShardReplies read_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

Router::Router(Peers& peers, bool awaits_restarts, Events events)
    : peers_(peers), awaits_restarts_(awaits_restarts), events_(std::move(events)) {}

SharedView Router::view() const {
  const absl::MutexLock lock(&mutex_);
  return view_;
}

bool Router::is_settled() const {
  const absl::MutexLock lock(&mutex_);
  return !is_held_;
}

proto::Report Router::Hold(SharedView view) {
  const absl::MutexLock lock(&mutex_);
  number_ = view->number();
  reign_ = view->reign();
  view_ = std::move(view);
  is_held_ = true;
  return heard_;
}

void Router::Resume(uint64_t view) {
  const absl::MutexLock lock(&mutex_);
  if (view != number_ || !std::exchange(is_held_, false) || orders_.empty()) return;
  // This is a callback, which must not do a shard's work.
  peers_.Spawn(lifeline_.Tie([this, own = view_, orders = orders_] { Send(own, orders); }));
}

void Router::Hear(const proto::CoordinatorRequest& request, const Reply& reply) {
  const absl::MutexLock lock(&mutex_);
  Note(request, reply);
}

void Router::Note(const proto::CoordinatorRequest& request, const Reply& reply) {
  heard_.set_summons(std::max(heard_.summons(), reply.summons()));
  if (reply.meeting() > 0 && InBackground(request)) {
    *heard_.mutable_background_meeting() = reply;
    heard_.set_background_serial(request.serial());
  }
  if (!reply.has_memo()) return;
  *heard_.mutable_memo() = reply.memo();
  *heard_.mutable_decisions() = reply.decisions();
  heard_.set_summons_served(std::max(heard_.summons_served(), reply.summons()));
  if (reply.meeting() > 0) *heard_.mutable_meeting() = reply;
}

void Router::Ask(SharedRequest request, Done<Reply> done) {
  Place({{std::move(request), std::move(done)}});
}

void Router::Call(std::vector<ShardRequests> requests, const ShardDone& done) {
  std::vector<Order> orders;
  for (uint32_t shard = 0; shard < requests.size(); ++shard) {
    if (requests[shard].empty()) continue;
    for (proto::ShardRequest& each : requests[shard]) {
      each.set_shard(shard);
      each.set_view(number_);
    }
    orders.push_back({nullptr, nullptr, std::make_shared<ShardRequests>(std::move(requests[shard])),
                      [done, shard](auto replies) { done(shard, std::move(replies)); }});
  }
  Place(orders);
}

void Router::Place(const std::vector<Order>& orders) {
  Orders placed;
  absl::ReleasableMutexLock lock(&mutex_);
  for (const Order& each : orders) placed[++orders_placed_] = std::make_shared<Order>(each);
  orders_.insert(placed.begin(), placed.end());
  if (is_held_) return;
  const SharedView view = view_;
  lock.Release();
  Send(view, placed);
}

void Router::Send(const SharedView& view, const Orders& orders) {
  Chores here;
  for (const auto& [number, order] : orders)
    order->request ? SendAsk(view, number, order) : SendCall(view, number, order, here);
  for (const auto& chore : here) chore();
}

void Router::SendAsk(const SharedView& view, uint64_t number,
                     const std::shared_ptr<const Order>& order) {
  SharedRequest request = order->request;
  if (request->view() != view->number()) {
    auto copy = std::make_shared<proto::CoordinatorRequest>(*request);
    copy->set_view(view->number());
    request = std::move(copy);
  }
  const Host& host = *FindHost(*view, view->coordinator());
  Errand errand = ErrandTo(*view, host);
  errand.to_coordinator = true;
  errand.awaited = !request->has_heartbeat() && !request->has_summon();
  AskHost(view, host, std::move(errand), request, [=](absl::StatusOr<Reply> reply) {
    const auto note = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      if (reply.ok()) Note(*order->request, *reply);
    };
    // A job's end holds in later views too, whose hosts may have gone since.
    const bool is_end = IsEndOfJob(reply.status()) && view->reign() == reign_;
    if (Close(is_end ? number_.load() : view->number(), number, note))
      order->answered(std::move(reply));
  });
}

void Router::SendCall(const SharedView& view, uint64_t number,
                      const std::shared_ptr<const Order>& order, Chores& here) {
  const SharedRequests requests = UnderView(order->requests, view->number());
  std::vector<const Host*> holders;
  for (const uint64_t id : view->shards(static_cast<int>(requests->front().shard())).hosts())
    holders.push_back(FindHost(*view, id));
  // The copies have the same bits, and one that is here costs no traffic to read.
  if (IsHere(*holders.back())) std::swap(holders.front(), holders.back());
  const SharedRequests second = holders.size() > 1 ? ForSecondHolder(requests) : nullptr;
  if (!second) holders.resize(1);
  const auto tally = std::make_shared<Tally>(holders.size());
  for (const Host* host : holders) {
    const bool is_reader = host == holders.front();
    const Done<ShardReplies> take = [=](absl::StatusOr<ShardReplies> replies) {
      if (tally->Add(is_reader, replies) && Close(view->number(), number))
        order->served(std::move(replies));
    };
    const auto send = [=] { CallHost(view, *host, is_reader ? requests : second, take); };
    if (IsHere(*host)) {
      here.emplace_back(send);
    } else {
      send();
    }
  }
}

bool Router::Close(uint64_t view, uint64_t number, absl::FunctionRef<void()> note) {
  const absl::MutexLock lock(&mutex_);
  if (view != number_ || orders_.erase(number) == 0) return false;
  note();
  return true;
}

const std::string& Router::AddressOf(const Host& host) const {
  // Two workers may know one server by different names.
  return IsWorker(host) || host.number() >= cluster_.servers.size()
             ? host.address()
             : cluster_.servers[host.number()];
}

bool Router::IsHere(const Host& host) const {
  return peers_.ControlLink(AddressOf(host))->IsLocal();
}

Errand Router::ErrandTo(const proto::View& view, const Host& host) const {
  Host named = host;
  named.set_address(AddressOf(host));
  Errand errand{NameOf(named), named.address(),
                cluster_.timeout * (view.number() > 0 ? kPatienceWithCopies : kPatience)};
  // A worker listened before it joined. But where it holds no shard, a firewall may be refusing.
  if (cluster_.servers.empty()) {
    errand.refusal = Errand::Refusal::kDeath;
  } else if (!awaits_restarts_) {
    errand.refusal = Errand::Refusal::kDeathIfSeenBefore;
  }
  errand.awaited = true;
  errand.is_wanted = [now = shared_number_, number = view.number()] { return number == *now; };
  errand.on_doubt = lifeline_.Tie([this, number = view.number()] { events_.on_doubt(number); });
  return errand;
}

bool Router::TakeAsDeath(const proto::View& view, const Host& host,
                         const absl::Status& result) const {
  // With two copies, a process that does not know the job has taken the place of one that did.
  if (!IsRefused(result) && (view.number() == 0 || !absl::IsNotFound(result))) return false;
  events_.on_death(view.number(), host, result);
  return true;
}

void Router::AskHost(const SharedView& view, const Host& host, Errand errand,
                     const SharedRequest& request, Done<Reply> done) {
  peers_.Ask(std::move(errand), request,
             lifeline_.Tie([this, view, host, done = std::move(done)](absl::StatusOr<Reply> reply) {
               if (reply.ok() && reply->has_view()) {
                 events_.on_view(reply->view());
                 return;
               }
               if (!TakeAsDeath(*view, host, reply.status())) done(std::move(reply));
             }));
}

void Router::CallHost(const SharedView& view, const Host& host, const SharedRequests& requests,
                      Done<ShardReplies> done) {
  peers_.Call(ErrandTo(*view, host), requests,
              lifeline_.Tie(
                  [this, view, host, done = std::move(done)](absl::StatusOr<ShardReplies> replies) {
                    if (replies.ok() && !replies->empty() && replies->back().has_view()) {
                      events_.on_view(replies->back().view());
                      return;
                    }
                    if (!TakeAsDeath(*view, host, replies.status())) done(std::move(replies));
                  }));
}

}  // namespace gradwire
