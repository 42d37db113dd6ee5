#ifndef GRADWIRE_CC_EXPERIMENT_REPORT_H_
#define GRADWIRE_CC_EXPERIMENT_REPORT_H_

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cc/base/file_system.h"
#include "cc/experiment/curve.h"
#include "cc/experiment/settings.h"

namespace gradwire {

// Return a line on the data, and a line on the training.
std::string DescribeData(const Settings& settings);
std::string DescribeTraining(const Settings& settings);

// Returns a table for people, of where each method ended.
std::string FormatTable(absl::Span<const Outcome> outcomes);

// Returns a row for each sample of each run.
std::string FormatCsv(absl::Span<const Outcome> outcomes);

// Writes curves.csv, rounds.svg and bytes.svg into a folder that exists.
absl::Status WriteReport(FileSystem& files, const std::string& folder, const Settings& settings,
                         absl::Span<const Outcome> outcomes);

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_REPORT_H_
