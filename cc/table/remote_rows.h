#ifndef GRADWIRE_CC_TABLE_REMOTE_ROWS_H_
#define GRADWIRE_CC_TABLE_REMOTE_ROWS_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/table/row_scan.h"
#include "cc/table/row_set.h"
#include "proto/table.pb.h"

namespace gradwire {

// The tables of a job, as a worker's forward pass sees them. Safe for concurrent use.
class RemoteRows {
 public:
  struct Wanted {
    uint32_t table;
    RowSet* rows;
  };

  virtual ~RemoteRows() = default;

  // Sets the values of all these rows, in one call to each shard. What it reads for `training`, it
  // keeps until the next step.
  virtual absl::Status Read(absl::Span<const Wanted> wanted, bool training) = 0;

  // Has the answer to the next step bring these distinct ids' rows, as that step leaves them.
  virtual void Prefetch(uint32_t table, absl::Span<const int64_t> ids) = 0;

  virtual absl::StatusOr<proto::TableState> State(uint32_t table) = 0;
  virtual absl::StatusOr<std::unique_ptr<RowScan>> Scan(uint32_t table, bool with_state) = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_REMOTE_ROWS_H_
