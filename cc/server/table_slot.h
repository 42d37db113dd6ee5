#ifndef GRADWIRE_CC_SERVER_TABLE_SLOT_H_
#define GRADWIRE_CC_SERVER_TABLE_SLOT_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "cc/algorithm/shard_end.h"
#include "cc/plan/plan.h"
#include "cc/table/row_set.h"
#include "cc/table/row_store.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// One shard's buckets of a table, and how far through the decisions they have come. Safe for
// concurrent use, and each function runs on the calling thread.
class TableSlot {
 public:
  // `plan` must outlive this.
  TableSlot(const Plan& plan, uint32_t table, uint32_t shard);

  // Starts again with no rows and the clock of `saved`, unless it has done so already.
  void Restore(const proto::TableState& saved);

  std::shared_ptr<RowStore> store() const;
  // As in Slot.
  void SkipTo(uint64_t version);

  // These three are as in Slot. The last adds what Measure gave for the last step, if anything.
  void Measure(const Commitment& commitment, proto::ShardReply& reply) const;
  void Apply(const Commitment& commitment);
  void AddLastSums(proto::ShardReply& reply) const;

 private:
  std::optional<double> Rate(const Commitment& commitment) const;
  RowSet Sum(const Commitment& commitment) const;
  proto::BucketSums SquareSums(const RowSet& sum, double weight) const;

  const Plan& plan_;
  const uint32_t number_;
  const uint32_t shard_;
  const Plan::Table& table_;

  mutable absl::Mutex mutex_;
  std::shared_ptr<RowStore> store_ ABSL_GUARDED_BY(mutex_);
  bool restored_ ABSL_GUARDED_BY(mutex_) = false;
  uint64_t version_ ABSL_GUARDED_BY(mutex_) = 0;
  bool torn_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<proto::BucketSums> last_sums_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_TABLE_SLOT_H_
