#ifndef GRADWIRE_CC_CLIENT_LOOKOUT_H_
#define GRADWIRE_CC_CLIENT_LOOKOUT_H_

#include <cstdint>
#include <functional>
#include <set>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/async.h"
#include "cc/client/router.h"
#include "cc/plan/view.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Keeps a call open to each dedicated server and to the next worker, so that a death is noticed at
// once even if nobody is calling that process. The Router is told of it. Safe for concurrent use.
class Lookout {
 public:
  // Any thread calls these.
  struct Events {
    std::function<void(const absl::Status&)> on_failure;
    // With one copy: a server has been told to stop.
    std::function<void()> on_stop;
    // With two, for a death that no call has failed of.
    std::function<void(uint64_t view, const Host& host)> on_death;
  };

  // `router` must outlive this.
  Lookout(Router& router, Events events) : router_(router), events_(std::move(events)) {}

  // Looks in on the hosts of this view, for as long as the router has it. `own` is this worker's
  // id.
  void Follow(const SharedView& view, uint64_t own);

  // With two copies: adds what it knows of the servers.
  void Describe(proto::Wishes& wishes) const;

 private:
  void Watch(const SharedView& view, const Host& host, bool is_first);
  void AwaitReturn(const SharedView& view, const Host& server);
  void Take(const SharedView& view, const Host& host, const proto::CoordinatorReply& reply);

  Router& router_;
  const Cluster& cluster_ = router_.peers().cluster();
  const Events events_;

  mutable absl::Mutex mutex_;
  // Each has places of servers.
  std::set<uint32_t> stopping_ ABSL_GUARDED_BY(mutex_);
  std::set<uint32_t> spare_ ABSL_GUARDED_BY(mutex_);

  Lifeline lifeline_{router_.peers().env()};
};

// Returns a request that any server answers within `wait`, whatever its job.
SharedRequest LookIn(const proto::View& view, absl::Duration wait);

// How long a server may hold a call that it has no answer for.
absl::Duration LongestHold(const Cluster& cluster);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_LOOKOUT_H_
