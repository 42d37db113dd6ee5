#include "cc/table/table_proto.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {

proto::TableSpec TableToProto(const TableOptions& options) {
  proto::TableSpec spec;
  spec.set_name(options.name);
  spec.set_width(options.width);
  spec.set_seed(options.seed);
  spec.set_scale(options.scale);
  spec.set_admit_after(options.admit_after);
  spec.set_evict_after(options.evict_after);
  spec.set_max_bytes(options.max_bytes);
  return spec;
}

absl::StatusOr<TableOptions> TableFromProto(const proto::TableSpec& spec) {
  TableOptions options{spec.name(),        spec.width(),       spec.seed(),     spec.scale(),
                       spec.admit_after(), spec.evict_after(), spec.max_bytes()};
  GRADWIRE_RETURN_IF_ERROR(options.Validate());
  return options;
}

absl::Status CheckSameRows(const proto::TableSpec& saved, const TableOptions& options) {
  if (saved.name() == options.name && saved.width() == options.width &&
      saved.seed() == options.seed &&
      static_cast<float>(saved.scale()) == static_cast<float>(options.scale))
    return absl::OkStatus();
  return AboutTable(options.name, absl::FailedPreconditionError(absl::StrCat(
                                      "it was saved with the name ", Quoted(saved.name()),
                                      ", the width ", saved.width(), ", the seed ", saved.seed(),
                                      " and the scale ", saved.scale(), ", and must keep those")));
}

std::string StateKindOf(const Optimizer& optimizer) {
  if (optimizer.State().empty()) return "";
  return absl::StrCat(optimizer.rowwise ? "Rowwise" : "", optimizer.Name(), ": ",
                      absl::StrJoin(optimizer.State(), ", "));
}

bool HasSizes(const proto::Rows& rows, size_t width, size_t state_width) {
  const size_t size = rows.ids_size();
  return static_cast<size_t>(rows.values_size()) == size * width &&
         static_cast<size_t>(rows.state_size()) == size * state_width &&
         rows.stamps_size() == rows.ids_size() && rows.counts_size() == rows.counted_ids_size() &&
         rows.counted_stamps_size() == rows.counted_ids_size();
}

void AddShare(const proto::TableState& share, proto::TableState& total) {
  const proto::TableState before = total;
  total = share;
  // With staleness, shards that are asked at once may be at different steps.
  total.set_steps(std::max(before.steps(), share.steps()));
  if (before.has_spec()) total.set_horizon(std::min(before.horizon(), share.horizon()));
  total.set_rows(before.rows() + share.rows());
  total.set_counted(before.counted() + share.counted());
  total.set_refused(before.refused() + share.refused());
  total.set_bytes(before.bytes() + share.bytes());
}

}  // namespace gradwire
