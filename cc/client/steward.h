#ifndef GRADWIRE_CC_CLIENT_STEWARD_H_
#define GRADWIRE_CC_CLIENT_STEWARD_H_

#include <cstdint>
#include <functional>
#include <set>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/async.h"
#include "cc/client/failover.h"
#include "cc/client/lookout.h"
#include "cc/client/router.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Returns the view that these wishes ask for, or `view` itself. `leaving` has the ids of workers.
proto::View Wished(const proto::View& view, const proto::Wishes& wishes, const Cluster& cluster,
                   std::set<uint64_t> leaving = {});

// Whether a server has been told to stop, and the view does not show it yet.
bool SomeServerStops(const proto::View& view, const proto::Wishes& wishes);

// Calls the workers of a job with two copies together when shards should be copied, or the store
// needs the view again. Each worker has one, and that of the view's first worker does so. Each
// also looks at the store now and then, in case no other process has told it of a view. Safe for
// concurrent use.
class Steward {
 public:
  // The references must outlive this. `own` is the worker's id. Any thread calls `summon`.
  Steward(Router& router, const Lookout& lookout, Failover& failover, uint64_t own,
          std::function<void()> summon);

  proto::Wishes wishes() const;

  // Says that a step's decision has been applied.
  void NoteStep();
  // Says that shards could not be copied. A spare server may be to blame, so every other try leaves
  // those out.
  void NoteFailure();

 private:
  void Tick();
  bool WantsCopies(const proto::View& view, const proto::Wishes& now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeStored(const SharedView& view, const absl::StatusOr<proto::View>& stored, bool acts,
                  bool is_due);

  Router& router_;
  Peers& peers_ = router_.peers();
  const Lookout& lookout_;
  Failover& failover_;
  const uint64_t own_;
  const std::function<void()> summon_;
  const absl::Duration timeout_ = peers_.cluster().timeout;

  mutable absl::Mutex mutex_;
  // All but the last two start again with each view.
  uint64_t view_ ABSL_GUARDED_BY(mutex_) = 0;
  int steps_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time view_since_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_try_ ABSL_GUARDED_BY(mutex_);
  absl::Duration backoff_ ABSL_GUARDED_BY(mutex_);
  bool store_is_empty_ ABSL_GUARDED_BY(mutex_) = false;
  // The wishes that it has last weighed, and whether they ask for another view.
  std::string weighed_ ABSL_GUARDED_BY(mutex_);
  bool wants_copies_ ABSL_GUARDED_BY(mutex_) = false;
  bool shuns_spares_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Time next_look_ ABSL_GUARDED_BY(mutex_);
  bool is_looking_ ABSL_GUARDED_BY(mutex_) = false;

  Lifeline lifeline_{peers_.env()};
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_STEWARD_H_
