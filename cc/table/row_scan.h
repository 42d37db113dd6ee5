#ifndef GRADWIRE_CC_TABLE_ROW_SCAN_H_
#define GRADWIRE_CC_TABLE_ROW_SCAN_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cc/table/row_store.h"
#include "proto/table.pb.h"

namespace gradwire {

// Rows as they were at one moment, in blocks of about a MiB. Not safe for concurrent use.
class RowScan {
 public:
  virtual ~RowScan() = default;

  // Those of the tables that it goes through, as of that moment.
  const std::vector<proto::TableState>& tables() const { return tables_; }
  uint64_t blocks() const { return blocks_; }

  // Once a block has been read with its values, those before it cannot be.
  virtual absl::StatusOr<proto::Rows> Block(uint64_t number, bool only_ids) = 0;

  absl::Status ForEach(absl::FunctionRef<absl::Status(proto::Rows& rows)> visit,
                       bool only_ids = false);

 protected:
  std::vector<proto::TableState> tables_;
  uint64_t blocks_ = 0;
};

// A scan of stores in this process, which go on changing. It copies only a row that changes before
// it has been read, and otherwise costs 16 bytes for each.
class StoreScan : public RowScan {
 public:
  struct Table {
    // What its blocks say that they are of.
    uint32_t number;
    std::shared_ptr<RowStore> store;
    // Leaves out what has not changed since this step of the table's.
    std::optional<uint32_t> since;
  };

  // Without `with_state` it has neither the optimizer's state nor the counted ids.
  StoreScan(const std::vector<Table>& tables, bool with_state);
  ~StoreScan() override;

  absl::StatusOr<proto::Rows> Block(uint64_t number, bool only_ids) override;

 private:
  std::vector<std::unique_ptr<RowSnapshot>> snapshots_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_ROW_SCAN_H_
