#ifndef GRADWIRE_CC_SERVER_SLOT_H_
#define GRADWIRE_CC_SERVER_SLOT_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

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

// One part on its shard, or all those of a tensor that is updated whole: their state, and
// how far through the decisions it has come. Its ShardEnd does the arithmetic. An `index` is that
// of one of its parts, among the job's. Safe for concurrent use, and each function runs on the
// calling thread.
class Slot {
 public:
  // It holds the part `first`, and those that must stay with that. The references must outlive
  // this.
  Slot(const Plan& plan, const ShardEnd& end, uint64_t first);

  // The index after that of its last part.
  uint64_t limit() const { return limit_; }
  const ShardEnd& end() const { return *end_; }
  // For the plan that takes over from an open one, before its first update.
  void SetEnd(const ShardEnd& end) { end_ = &end; }
  // Takes one Piece of a Load.
  absl::Status Load(const proto::Piece& piece);
  bool loaded() const;
  size_t bytes() const;

  // Adds what ShardEnd gives for each part to the reply's sums.
  void Measure(const Commitment& commitment, proto::ShardReply& reply) const;
  // Does nothing for a version that it has applied already. Once it has thrown, as for want of
  // memory, the state is that of no step, and so every later call throws too.
  void Apply(const Commitment& commitment);
  // Replaces a part's weights, between two updates, with a segment that has been checked.
  void Write(uint64_t index, const proto::Segment& weights);

  // Returns all of a part's state. It shares this slot's memory, as a Read does.
  std::vector<proto::ShardCopy::Array> Export(uint64_t index) const;
  absl::Status Import(const proto::ShardCopy::Array& array);
  // For a copy, which has that version's update in it.
  void SkipTo(uint64_t version);

  // Adds what a checkpoint needs beyond the model.
  void CopyInto(Snapshot& snapshot) const;
  // Appends what a Read asks for. In a synchronous job the pieces share this slot's memory, which
  // no step changes until their reader has voted again. SETTLED is what would be sent if `last`, a
  // decision that settles, were applied.
  void Read(const proto::ShardRequest::Read& read, uint32_t rank, const Commitment& last,
            proto::ShardReply& reply) const;

 private:
  absl::Status CheckName(const PartState& state, const std::string& name) const;
  TensorMap Saved(const PartState& state) const;
  void ReadPart(proto::ShardRequest::Read::What what, uint32_t rank, const PartState& state,
                proto::ShardReply& reply) const;

  const Plan& plan_;
  std::atomic<const ShardEnd*> end_;
  const Plan::Tensor& tensor_;
  const uint64_t first_;
  const uint64_t limit_;
  mutable absl::Mutex mutex_;
  std::vector<PartState> parts_ ABSL_GUARDED_BY(mutex_);
  uint64_t version_ ABSL_GUARDED_BY(mutex_) = 0;
  // Whether an update was cut short.
  bool torn_ ABSL_GUARDED_BY(mutex_) = false;
  // What Measure gave for the last step, by part, where the downlink brings that.
  std::vector<std::optional<double>> square_sums_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_SLOT_H_
