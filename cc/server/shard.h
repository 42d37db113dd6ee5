#ifndef GRADWIRE_CC_SERVER_SHARD_H_
#define GRADWIRE_CC_SERVER_SHARD_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cc/algorithm/shard_end.h"
#include "cc/base/env.h"
#include "cc/plan/plan.h"
#include "cc/server/shard_tables.h"
#include "cc/server/slot.h"
#include "cc/server/snapshot.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// One copy of a share of a job's weights and state. It stages pushes, changing nothing, and applies
// the decisions that workers bring it, each once and in order. It has no thread of its own: callers
// that read a decision's result share out the work of applying it. The functions throw for want of
// memory. Safe for concurrent use.
class Shard {
 public:
  using Sink = absl::FunctionRef<absl::Status(proto::ShardReply reply)>;

  Shard(Env& env, std::shared_ptr<const Plan> plan, uint32_t number);

  const Plan& plan() const { return *plan_; }
  ShardTables& tables() { return tables_; }
  size_t bytes() const;

  // Each serves that request of cluster.proto, and trusts nothing in it.
  absl::Status Load(const proto::ShardRequest& request);
  absl::Status Push(const proto::ShardRequest& request, Sink sink);
  absl::Status Read(const proto::ShardRequest& request, Sink sink, bool use_threads);
  absl::Status Write(const proto::ShardRequest& request);

  // Takes no decision or write of an older view from now on, and adds what it has seen to `reply`.
  void Fence(uint64_t view, proto::ShardReply& reply);

  // The reader's decisions must have been applied.
  void CopyInto(Snapshot& snapshot);

  // In shard_copies.cc. No worker may be in a step meanwhile.
  absl::Status Export(const proto::ShardRequest& request, Sink sink);
  absl::Status Import(const proto::ShardCopy& copy);

 private:
  // By the tensor's number.
  using Ends = absl::flat_hash_map<uint32_t, std::unique_ptr<ShardEnd>>;

  // A worker's latest push. Keeping only that one bounds the memory.
  struct Stage {
    std::shared_ptr<StagedPush> push;
    bool sealed = false;
    std::optional<uint64_t> not_finite;
  };

  static const ShardEnd& EndOf(const Plan& plan, uint64_t part, Ends& ends);
  static absl::Status Seal(const proto::ShardRequest::Push::Seal& seal, Stage& stage);

  absl::StatusOr<proto::ShardReply> Keep(const proto::ShardRequest& request);
  absl::StatusOr<Slot*> Find(uint64_t part) const;
  absl::Status Adopt(const std::string& choice);
  void ApplyToTables(const Commitment& commitment, uint32_t rank, bool use_threads);
  absl::Status FindPushes(Commitment& commitment);
  absl::StatusOr<std::shared_ptr<const Commitment>> Advance(const proto::ShardRequest& request,
                                                            int count);
  absl::Status Measure(const proto::ShardRequest& request, Sink sink);
  absl::Status TakeHead(const proto::ShardCopy::Head& head);

  uint64_t version() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status CheckView(const proto::ShardRequest& request) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::shared_ptr<const Commitment>> Resolve(const proto::Decision& decision)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<const Plan> plan_;
  ShardTables tables_;
  Ends ends_;
  std::deque<Slot> slots_;
  absl::flat_hash_map<uint64_t, Slot*> by_index_;

  // Taken before a slot's.
  absl::Mutex mutex_;
  std::string choice_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const Plan> chosen_ ABSL_GUARDED_BY(mutex_);
  Ends chosen_ends_ ABSL_GUARDED_BY(mutex_);
  bool loaded_ ABSL_GUARDED_BY(mutex_) = false;
  std::shared_ptr<const Commitment> current_ ABSL_GUARDED_BY(mutex_);
  uint64_t writes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t measured_version_ ABSL_GUARDED_BY(mutex_) = 0;
  proto::ShardReply measured_ ABSL_GUARDED_BY(mutex_);
  uint64_t view_ ABSL_GUARDED_BY(mutex_) = 0;
  // By rank. A worker pushes again only once every shard has applied its last push, so these
  // include each decision that another shard may lack.
  absl::flat_hash_map<uint32_t, std::shared_ptr<const proto::Decision>> last_decisions_
      ABSL_GUARDED_BY(mutex_);

  absl::Mutex stages_mutex_ ABSL_ACQUIRED_AFTER(mutex_);
  absl::flat_hash_map<uint32_t, Stage> stages_ ABSL_GUARDED_BY(stages_mutex_);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_SHARD_H_
