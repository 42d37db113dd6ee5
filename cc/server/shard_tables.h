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

  // `plan` must outlive this.
  ShardTables(const Plan& plan, uint32_t shard);

  std::deque<TableSlot>& slots() { return slots_; }
  size_t bytes() const;

  // Returns a copy of each Rows of a push.
  absl::StatusOr<std::vector<RowSet>> Gradients(const proto::ShardRequest& request) const;

  // Each is as in cluster.proto.
  absl::Status Load(const proto::ShardRequest& request);
  absl::Status LookUp(const proto::ShardRequest& request, Sink sink) const;
  absl::Status Scan(const proto::ShardRequest& request, Sink sink);

 private:
  struct OpenScan {
    uint64_t id = 0;
    // Null once it has ended.
    std::unique_ptr<RowScan> scan;
  };

  absl::Status CheckTable(uint32_t table) const;
  absl::StatusOr<proto::ShardReply> Serve(uint32_t rank, const proto::ShardRequest::Scan& request);

  const Plan& plan_;
  std::deque<TableSlot> slots_;

  absl::Mutex mutex_;
  // By rank, and by whether it has the state: a checkpoint's goes on beside the program's own.
  std::map<std::pair<uint32_t, bool>, OpenScan> scans_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_SHARD_TABLES_H_
