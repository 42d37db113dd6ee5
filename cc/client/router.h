#ifndef GRADWIRE_CC_CLIENT_ROUTER_H_
#define GRADWIRE_CC_CLIENT_ROUTER_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/async.h"
#include "cc/client/link.h"
#include "cc/client/peers.h"
#include "cc/plan/view.h"
#include "proto/cluster.pb.h"

namespace gradwire {

using SharedView = std::shared_ptr<const proto::View>;

// Whether the coordinator's answer is that the job has finished or failed.
inline bool IsEndOfJob(const absl::Status& answer) {
  return absl::IsOutOfRange(answer) || absl::IsFailedPrecondition(answer);
}

// Takes a worker's requests to whichever processes its view names: the coordinator, or all the
// holders of a shard. When the view changes, it takes those that have no answer to the new ones.
// No function waits for another process. Safe for concurrent use.
class Router {
 public:
  // Any thread calls these. A request that has met with one of the first two goes on only in a
  // later view.
  struct Events {
    std::function<void(const proto::View& newer)> on_view;
    std::function<void(uint64_t view, const Host& host, const absl::Status& sign)> on_death;
    // Some host has been out of reach for a while.
    std::function<void(uint64_t view)> on_doubt;
  };
  using ShardDone = std::function<void(uint32_t shard, absl::StatusOr<ShardReplies>)>;

  // `peers` must outlive this. If it `awaits_restarts`, a server that has died counts as one that
  // is out of reach.
  Router(Peers& peers, bool awaits_restarts, Events events);

  Peers& peers() const { return peers_; }
  // Null before the first Hold.
  SharedView view() const;
  // Whether its requests are going out.
  bool is_settled() const;

  // Takes a newer view, and holds every request back until Resume. Returns what the coordinators
  // have told this worker. It hears nothing more that was said under an older view.
  proto::Report Hold(SharedView view);
  // Does nothing if a later view is held.
  void Resume(uint64_t view);
  // Notes the answer to a request that did not go through here.
  void Hear(const proto::CoordinatorRequest& request, const proto::CoordinatorReply& reply);

  void Ask(SharedRequest request, Done<proto::CoordinatorReply> done);
  // Takes the requests for each shard. `done` gets one holder's replies, once all have served them.
  // A holder in this process works on the calling thread.
  void Call(std::vector<ShardRequests> requests, const ShardDone& done);

  // For a request to one host, which is not held back, and is dropped with its view.
  Errand ErrandTo(const proto::View& view, const Host& host) const;
  void AskHost(const SharedView& view, const Host& host, Errand errand,
               const SharedRequest& request, Done<proto::CoordinatorReply> done);
  void CallHost(const SharedView& view, const Host& host,
                const std::shared_ptr<const ShardRequests>& requests, Done<ShardReplies> done);

  // Where this worker reaches the host.
  const std::string& AddressOf(const Host& host) const;

 private:
  // One that has no answer yet.
  struct Order {
    // Either these two.
    SharedRequest request;
    Done<proto::CoordinatorReply> answered;
    // Or these.
    std::shared_ptr<const ShardRequests> requests;
    Done<ShardReplies> served;
  };
  using Orders = std::map<uint64_t, std::shared_ptr<const Order>>;
  // Sends to hosts in this process, which must come after the others.
  using Chores = std::vector<std::function<void()>>;

  void Place(const std::vector<Order>& orders);
  void Send(const SharedView& view, const Orders& orders);
  void SendAsk(const SharedView& view, uint64_t number, const std::shared_ptr<const Order>& order);
  void SendCall(const SharedView& view, uint64_t number, const std::shared_ptr<const Order>& order,
                Chores& here);
  // Returns whether the order was still open under that view, and then runs `note`.
  bool Close(uint64_t view, uint64_t number, absl::FunctionRef<void()> note = [] {});
  bool TakeAsDeath(const proto::View& view, const Host& host, const absl::Status& result) const;
  bool IsHere(const Host& host) const;
  void Note(const proto::CoordinatorRequest& request, const proto::CoordinatorReply& reply)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Peers& peers_;
  const Cluster& cluster_ = peers_.cluster();
  const bool awaits_restarts_;
  const Events events_;
  // Those of `view_`. A repeat may look at the first after this has gone.
  const std::shared_ptr<std::atomic<uint64_t>> shared_number_ =
      std::make_shared<std::atomic<uint64_t>>(0);
  std::atomic<uint64_t>& number_ = *shared_number_;
  std::atomic<uint64_t> reign_ = 0;

  mutable absl::Mutex mutex_;
  SharedView view_ ABSL_GUARDED_BY(mutex_);
  bool is_held_ ABSL_GUARDED_BY(mutex_) = true;
  Orders orders_ ABSL_GUARDED_BY(mutex_);
  uint64_t orders_placed_ ABSL_GUARDED_BY(mutex_) = 0;
  proto::Report heard_ ABSL_GUARDED_BY(mutex_);

  Lifeline lifeline_{peers_.env()};
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_ROUTER_H_
