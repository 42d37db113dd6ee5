#ifndef GRADWIRE_CC_SERVER_HOLDER_H_
#define GRADWIRE_CC_SERVER_HOLDER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/env.h"
#include "proto/cluster.pb.h"

namespace gradwire {

class Shard;
class Snapshot;

// Holds the shards that one job has in this process, and takes each request to its shard. With two
// copies it follows the job's view, and refuses any older one. Safe for concurrent use.
class Holder {
 public:
  // Takes each reply as it is ready. An error ends the request.
  using Sink = absl::FunctionRef<absl::Status(proto::ShardReply reply)>;

  // A job whose share of the weights is above `max_bytes` is refused.
  explicit Holder(Env& env, double max_bytes = std::numeric_limits<double>::infinity())
      : env_(env), max_bytes_(max_bytes) {}

  // Serves one message of cluster.proto, and trusts nothing in it. Only a thread
  // that may have a LibTorch thread pool should pass `use_threads`.
  absl::Status Handle(const proto::ShardRequest& request, Sink sink, bool use_threads = false);

  // The size of the weights, state and memories that it holds.
  size_t bytes() const;
  // 0 for none.
  uint64_t job() const;
  // Empty unless its job has two copies.
  proto::View view() const;
  // Returns that, if it is of this job and has a higher number.
  std::optional<proto::View> ViewAfter(uint64_t job, uint64_t number) const;

  // Waits until the job can do without this process. With two copies, that is once others have its
  // shards. With one, it is once a worker has read its part of any checkpoint that began after the
  // first call. Returns false if that takes longer.
  bool AwaitRelease(absl::Duration longest);

 private:
  enum class SnapshotWait : uint8_t { kNone, kWaiting, kTaken };

  struct Held {
    std::shared_ptr<Shard> shard;
    std::shared_ptr<Snapshot> snapshot;
    uint64_t last_snapshot = 0;
  };
  // A copy that no view has given this process yet.
  struct Arrival {
    std::shared_ptr<Shard> shard;
    // The view and the summons of its Import.
    std::pair<uint64_t, uint64_t> attempt;
  };

  absl::Status Serve(const proto::ShardRequest& request, Sink sink, bool use_threads);
  absl::Status Open(const proto::ShardRequest& request);
  absl::StatusOr<proto::ShardReply> Fence(const proto::ShardRequest& request);
  absl::Status Import(const proto::ShardRequest& request);
  absl::Status TakeSnapshot(const proto::ShardRequest& request, Shard& shard, Sink sink);
  absl::Status Fetch(const proto::ShardRequest& request, Sink sink);

  absl::Status BeginJob(uint64_t job, const std::string& coordinator)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Follow(const proto::View& view) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Held* Find(const proto::ShardRequest& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DropAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Env& env_;
  const double max_bytes_;

  // Held while a snapshot is made.
  absl::Mutex snapshot_mutex_;
  mutable absl::Mutex mutex_ ABSL_ACQUIRED_AFTER(snapshot_mutex_);
  uint64_t job_ ABSL_GUARDED_BY(mutex_) = 0;
  std::string coordinator_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_used_ ABSL_GUARDED_BY(mutex_);
  proto::View view_ ABSL_GUARDED_BY(mutex_);
  // This process's id there.
  uint64_t host_ ABSL_GUARDED_BY(mutex_) = 0;
  // Both are by the shard's number.
  std::map<uint32_t, Held> held_ ABSL_GUARDED_BY(mutex_);
  std::map<uint32_t, Arrival> arrivals_ ABSL_GUARDED_BY(mutex_);
  // A late message must not bring one of these back.
  std::deque<uint64_t> past_jobs_ ABSL_GUARDED_BY(mutex_);
  SnapshotWait snapshot_wait_ ABSL_GUARDED_BY(mutex_) = SnapshotWait::kNone;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_HOLDER_H_
