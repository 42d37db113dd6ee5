#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cc/base/errors.h"
#include "cc/federated/federated_server.h"

namespace gradwire {

std::string DescribeRound(const proto::RoundReport& report) {
  const char* failure = report.warnings().empty() ? "had no quorum" : "was not applied";
  std::string text = absl::StrFormat(
      "Round %d %s: %d of %d clients, %.2f MB down and %.2f MB up, coverage %.1f%%.",
      report.round(), report.applied() ? "is done" : failure, report.accepted(),
      report.clients_size(), static_cast<double>(report.bytes_down()) / 1e6,
      static_cast<double>(report.bytes_up()) / 1e6, 100 * report.coverage());
  if (report.late() + report.repeated() + report.misshapen() + report.not_finite() > 0) {
    absl::StrAppendFormat(&text, " Refused: %d late, %d repeated, %d misshapen, %d not finite.",
                          report.late(), report.repeated(), report.misshapen(),
                          report.not_finite());
  }
  if (report.implausible() > 0)
    absl::StrAppendFormat(&text, " Refused as implausible: %d.", report.implausible());
  if (!report.sums().empty())
    absl::StrAppend(&text, " Clients in each secure sum: ", absl::StrJoin(report.sums(), ", "),
                    ".");
  if (const proto::RoundReport::Privacy& privacy = report.privacy(); report.has_privacy()) {
    absl::StrAppendFormat(
        &text, " Spent: epsilon %.4g at delta %g, with %d rounds left. Clipped to %.3g.",
        privacy.epsilon(), privacy.delta(), privacy.rounds_left(), privacy.clip_norm());
  }
  return text;
}

std::string DescribeEvaluation(const proto::EvaluationReport& report) {
  std::string text =
      absl::StrFormat("After %d rounds, %d of %d clients measured on %d samples", report.round(),
                      report.accepted(), report.clients_size(), report.samples());
  const char* separator = ": ";
  for (const auto& [name, mean] :
       std::map<std::string, double>(report.metrics().begin(), report.metrics().end()))
    absl::StrAppend(&text, std::exchange(separator, ", "), Quoted(name), " ", mean);
  return text + ".";
}

}  // namespace gradwire
