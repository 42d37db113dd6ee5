#ifndef GRADWIRE_CC_SERVER_SHARD_H_
#define GRADWIRE_CC_SERVER_SHARD_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/env.h"
#include "proto/cluster.pb.h"

namespace gradwire {

class Snapshot;

// Holds its share of one job's weights and state. It stages pushes, changing
// nothing, and applies the decisions that workers bring it, each once and in order.
// It has no thread of its own: callers that read a decision's result share out the
// work of applying it. Safe for concurrent use.
class Shard {
 public:
  // Takes each reply as it is ready. An error ends the request.
  using Sink = absl::FunctionRef<absl::Status(proto::ShardReply reply)>;

  // A job whose share of the weights is above `max_bytes` is refused.
  explicit Shard(Env& env, double max_bytes = std::numeric_limits<double>::infinity())
      : env_(env), max_bytes_(max_bytes) {}

  // Serves one message of cluster.proto, and trusts nothing in it. Only a thread
  // that may have a LibTorch thread pool should pass `use_threads`.
  absl::Status Handle(const proto::ShardRequest& request, Sink sink, bool use_threads = false);

  // The size of the weights, state and memories that it holds.
  size_t bytes() const;

  // Waits until a worker has read this shard's part of a checkpoint that began after the first
  // call. Returns false if that takes longer. With no job that saves it returns true at once.
  bool AwaitCheckpoint(absl::Duration longest);

 private:
  class Holding;
  enum class SnapshotWait : uint8_t { kNone, kWaiting, kTaken };

  absl::Status Open(uint64_t job, const proto::ShardRequest::Open& open);
  absl::Status TakeSnapshot(Holding& holding, uint64_t id, Sink sink);
  absl::Status Fetch(const proto::ShardRequest& request, Sink sink);

  Env& env_;
  const double max_bytes_;

  // Held while a snapshot is made.
  absl::Mutex snapshot_mutex_;
  mutable absl::Mutex mutex_ ABSL_ACQUIRED_AFTER(snapshot_mutex_);
  uint64_t job_ ABSL_GUARDED_BY(mutex_) = 0;
  uint32_t shard_ ABSL_GUARDED_BY(mutex_) = 0;
  std::string coordinator_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_used_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Holding> holding_ ABSL_GUARDED_BY(mutex_);
  // A late message must not bring one of these back.
  std::deque<uint64_t> past_jobs_ ABSL_GUARDED_BY(mutex_);
  SnapshotWait snapshot_wait_ ABSL_GUARDED_BY(mutex_) = SnapshotWait::kNone;
  std::shared_ptr<Snapshot> snapshot_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_snapshot_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_SHARD_H_
