#ifndef GRADWIRE_CC_SERVER_SHARD_TABLES_H_
#define GRADWIRE_CC_SERVER_SHARD_TABLES_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/env.h"
#include "cc/plan/plan.h"
#include "cc/server/table_slot.h"
#include "cc/table/row_scan.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// A shard's share of a job's tables. It serves what requests ask of their rows, and trusts nothing
// in them. The functions throw for want of memory. Safe for concurrent use.
class ShardTables {
 public:
  using Sink = absl::FunctionRef<absl::Status(proto::ShardReply reply)>;

  // The references must outlive this.
  ShardTables(Env& env, const Plan& plan, uint32_t shard);

  std::deque<TableSlot>& slots() { return slots_; }
  size_t bytes() const;

  // Returns the rows of a push.
  absl::StatusOr<std::vector<RowSet>> Gradients(const proto::ShardRequest& request) const;

  // Each is as in cluster.proto.
  absl::Status Load(const proto::ShardRequest& request);
  absl::Status LookUp(const proto::ShardRequest& request, Sink sink) const;
  absl::Status Scan(const proto::ShardRequest& request, Sink sink);

  // Frees the scans of workers that seem to have gone. Each would copy every row that changes.
  void DropIdleScans();

 private:
  struct OpenScan {
    std::unique_ptr<RowScan> scan;
    absl::Time last_used;
  };
  // A rank and an id. A checkpoint's scan has a rank of its own.
  using ScanKey = std::pair<uint32_t, uint64_t>;

  absl::Status CheckTable(uint32_t table) const;
  absl::StatusOr<proto::ShardReply> Serve(uint32_t rank, const proto::ShardRequest::Scan& request);

  absl::Status Begin(const ScanKey& key, const std::vector<StoreScan::Table>& tables,
                     bool with_state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Env& env_;
  const Plan& plan_;
  std::deque<TableSlot> slots_;

  absl::Mutex mutex_;
  std::map<ScanKey, OpenScan> scans_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_checkpoint_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_SHARD_TABLES_H_
