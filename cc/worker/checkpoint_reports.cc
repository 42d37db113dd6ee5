#include <utf8_validity.h>

#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "cc/checkpoint/checkpoint_files.h"
#include "cc/worker/standings.h"

namespace gradwire {

proto::CheckpointReport ReportOf(const absl::Status& status) {
  proto::CheckpointReport report;
  // A path need not be UTF-8, and a string must.
  if (!status.ok())
    report.set_error(utf8_range::IsStructurallyValid(status.message())
                         ? status.message()
                         : absl::CHexEscape(status.message()));
  report.set_damaged(IsDamage(status));
  report.set_abandoned(absl::IsAborted(status));
  return report;
}

absl::Status FirstError(const CheckpointReports& reports) {
  absl::Status first;
  for (const auto& [rank, report] : reports) {
    if (report.error().empty()) continue;
    const std::string message =
        absl::StrCat(reports.size() > 1 ? absl::StrCat("worker ", rank, ": ") : "", report.error());
    if (report.abandoned()) return absl::AbortedError(message);
    if (!report.damaged()) return absl::FailedPreconditionError(message);
    first.Update(absl::DataLossError(message));
  }
  return first;
}

}  // namespace gradwire
