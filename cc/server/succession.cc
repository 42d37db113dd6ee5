#include "cc/server/succession.h"

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/plan/plan.h"
#include "cc/plan/view.h"

namespace gradwire {

absl::Status Succession::Check(const proto::CoordinatorRequest& report) {
  const proto::Join& join = report.report().join();
  const proto::View& view = report.report().view();
  const Host* own = FindHost(view, join.token());
  if (join.protocol() == kProtocolVersion && join.spec().two_copies() &&
      join.spec().workers() <= kMaxWorkers && report.rank() < join.spec().workers() &&
      join.timeout_millis() > 0 && view.job() != 0 && view.job() == report.job() &&
      view.number() == report.view() && own != nullptr && IsWorker(*own) &&
      own->member() == report.member())
    return absl::OkStatus();
  return Invalid("worker ", report.rank(), " has reported a view that does not go with its job");
}

void Succession::Add(const proto::CoordinatorRequest& report, absl::Time now) {
  const proto::View& view = report.report().view();
  if (view.job() != view_.job() || view.reign() > view_.reign()) *this = {};
  if (view.reign() < view_.reign()) return;
  if (view.number() > view_.number()) view_since_ = now;
  if (view.number() >= view_.number()) view_ = view;
  const uint32_t workers = report.report().join().spec().workers();
  if (!reports_.empty() && reports_.begin()->second.report().join().spec().workers() != workers)
    return;
  reports_[report.report().join().token()] = report;
}

absl::Status Succession::CheckDeadline(absl::Time now) const {
  if (reports_.empty()) return absl::OkStatus();
  const absl::Duration longest =
      3 * absl::Milliseconds(reports_.begin()->second.report().join().timeout_millis());
  if (now - view_since_ <= longest) return absl::OkStatus();
  for (const Host& host : view_.hosts()) {
    if (!IsWorker(host) || reports_.count(host.id()) > 0) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(NameOf(host), " did not report to the job's new coordinator within ",
                     absl::FormatDuration(longest)));
  }
  return absl::OkStatus();
}

std::vector<const proto::CoordinatorRequest*> Succession::All() const {
  std::vector<const proto::CoordinatorRequest*> all;
  for (const Host& host : view_.hosts()) {
    if (!IsWorker(host)) continue;
    const auto found = reports_.find(host.id());
    if (found == reports_.end()) return {};
    all.push_back(&found->second);
  }
  return all;
}

}  // namespace gradwire
