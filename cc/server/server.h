#ifndef GRADWIRE_CC_SERVER_SERVER_H_
#define GRADWIRE_CC_SERVER_SERVER_H_

#include <cstdint>
#include <limits>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/async.h"
#include "cc/base/env.h"
#include "cc/server/coordinator.h"
#include "cc/server/holder.h"
#include "cc/server/minutes.h"
#include "cc/server/witness.h"
#include "proto/cluster.pb.h"
#include "proto/status.pb.h"

namespace gradwire {

// What one address serves. A job uses the coordinator of only one of its servers at a time. Safe
// for concurrent use.
class Server {
 public:
  explicit Server(Env& env, double max_shard_bytes = std::numeric_limits<double>::infinity(),
                  bool is_witness = false)
      : coordinator(env), holder(env, max_shard_bytes), is_witness_(is_witness) {}

  // Takes the request to whichever serves it, as Coordinator::Handle does.
  void Ask(const proto::CoordinatorRequest& request, Done<proto::CoordinatorReply> done);

  // For the server of a worker that is in a job: has it answer a Recall with these.
  void Show(uint64_t job, std::shared_ptr<const Minutes> minutes);

  proto::JobStatus Describe();

  Coordinator coordinator;
  Holder holder;
  Witness witness;

 private:
  absl::Status CheckRole(const proto::CoordinatorRequest& request) const;

  const bool is_witness_;
  absl::Mutex mutex_;
  uint64_t job_ ABSL_GUARDED_BY(mutex_) = 0;
  std::shared_ptr<const Minutes> minutes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_SERVER_H_
