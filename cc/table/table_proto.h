// A table's settings and state, as messages.

#ifndef GRADWIRE_CC_TABLE_TABLE_PROTO_H_
#define GRADWIRE_CC_TABLE_TABLE_PROTO_H_

#include <string>

#include "absl/status/statusor.h"
#include "cc/optim/optimizer.h"
#include "cc/table/table_options.h"
#include "proto/table.pb.h"

namespace gradwire {

proto::TableSpec TableToProto(const TableOptions& options);
// It fails as TableOptions::Validate does.
absl::StatusOr<TableOptions> TableFromProto(const proto::TableSpec& spec);

// Returns FailedPrecondition unless rows that were saved so belong in a table with these options.
absl::Status CheckSameRows(const proto::TableSpec& saved, const TableOptions& options);

// Names what `optimizer` keeps in a row. State can be taken over only under the same name.
std::string StateKindOf(const Optimizer& optimizer);

// Whether stored rows have so many numbers for each id, and all else that goes with their ids.
bool HasSizes(const proto::Rows& rows, size_t width, size_t state_width);

// Adds one shard's share of a table to `total`, which may be empty.
void AddShare(const proto::TableState& share, proto::TableState& total);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_TABLE_PROTO_H_
