#ifndef GRADWIRE_CC_SERVER_SLOT_H_
#define GRADWIRE_CC_SERVER_SLOT_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "cc/algorithm/shard_end.h"
#include "cc/plan/plan.h"
#include "cc/server/snapshot.h"
#include "cc/tensor/tensor_map.h"
#include "proto/cluster.pb.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// One part on its shard: its state, and how far through the decisions it has come. Its ShardEnd
// does the arithmetic. Safe for concurrent use, and each function runs on the calling thread.
class Slot {
 public:
  // The references must outlive this.
  Slot(const Plan& plan, const ShardEnd& end, uint64_t index)
      : plan_(plan),
        end_(end),
        index_(index),
        state_{index, plan.parts[index].length, plan.TensorOf(index).type} {}

  uint64_t index() const { return index_; }
  const ShardEnd& end() const { return end_; }
  // Takes one Piece of a Load.
  absl::Status Load(const proto::Piece& piece);
  bool loaded() const;
  size_t bytes() const;

  // As in ShardEnd.
  std::optional<double> Measure(const Commitment& commitment) const;
  // Does nothing for a version that it has applied already. Once it has thrown, as for want of
  // memory, the state is that of no step, and so every later call throws too.
  void Apply(const Commitment& commitment);
  // Replaces the weights, between two updates, with a segment that has been checked.
  void Write(const proto::Segment& weights);

  // Adds what a checkpoint needs beyond the model.
  void CopyInto(Snapshot& snapshot) const;
  // Appends what a Read asks for. In a synchronous job the pieces share this slot's memory, which
  // no step changes until their reader has voted again. SETTLED is what would be sent if `last`, a
  // decision that settles, were applied.
  void Read(proto::ShardRequest::Read::What what, uint32_t rank, const Commitment& last,
            proto::ShardReply& reply) const;

 private:
  TensorMap Saved() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const Plan& plan_;
  const ShardEnd& end_;
  const uint64_t index_;
  mutable absl::Mutex mutex_;
  PartState state_ ABSL_GUARDED_BY(mutex_);
  uint64_t version_ ABSL_GUARDED_BY(mutex_) = 0;
  // Whether an update was cut short.
  bool torn_ ABSL_GUARDED_BY(mutex_) = false;
  // What Measure gave for the last step, where the downlink brings that.
  std::optional<double> square_sum_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_SLOT_H_
