#ifndef GRADWIRE_CC_CLIENT_FAILOVER_H_
#define GRADWIRE_CC_CLIENT_FAILOVER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/async.h"
#include "cc/client/lookout.h"
#include "cc/client/router.h"
#include "cc/plan/view.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// A worker's part in changing the view of a job with two copies. It proposes a view without
// whoever has died or is silent. Under any new view it fences the holders, reports to the
// coordinator, and lets the Router go on. No function waits. Safe for concurrent use.
class Failover {
 public:
  // Any thread calls these.
  struct Events {
    std::function<void(const absl::Status&)> on_end;
    // Told when the Router goes on.
    std::function<void()> on_settled;
  };

  // The references must outlive this. `own` is the worker's Join, with the job and the member that
  // it has been given. A founder may find holders that do not know the job yet.
  Failover(Router& router, Lookout& lookout, proto::CoordinatorRequest own, bool is_founder,
           Events events);

  // As in Router::Events. The first does nothing with a view that is not newer.
  void Follow(const proto::View& view);
  void TakeDeath(uint64_t view, const Host& host);
  void Canvass(uint64_t view);

  // Has the store decide whether `next` follows `stored`, and follows whichever view does.
  void Propose(const proto::View& stored, const proto::View& next);

  // Says that the worker is leaving, so that others who go have probably just finished.
  void ExpectEnd();

  // Returns a request that shows a host the view.
  std::shared_ptr<const ShardRequests> FenceFor(const proto::View& view, uint64_t host,
                                                bool is_new) const;

 private:
  using Gone = std::map<uint64_t, std::string>;
  struct Fencing;
  struct Poll;

  void Log(const proto::View& before, const proto::View& view) const;
  void Dismiss(const proto::View& before, const proto::View& view);
  void Fence(const SharedView& view, proto::Report heard);
  void Report(const SharedView& view, const proto::CoordinatorRequest& report);
  void Ring(const SharedView& view, const std::vector<Host>& hosts, bool is_last_round);
  void Drop(uint64_t view, const Gone& gone);
  void End(uint64_t view, const absl::Status& why);

  Router& router_;
  Peers& peers_ = router_.peers();
  Lookout& lookout_;
  const proto::CoordinatorRequest own_;
  const Events events_;

  absl::Mutex mutex_;
  bool is_founding_ ABSL_GUARDED_BY(mutex_);
  bool expects_end_ ABSL_GUARDED_BY(mutex_) = false;
  // Each holds until the view changes.
  bool is_canvassing_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_proposed_ ABSL_GUARDED_BY(mutex_) = false;

  Lifeline lifeline_{peers_.env()};
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_FAILOVER_H_
