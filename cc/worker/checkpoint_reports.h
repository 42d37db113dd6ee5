#ifndef GRADWIRE_CC_WORKER_CHECKPOINT_REPORTS_H_
#define GRADWIRE_CC_WORKER_CHECKPOINT_REPORTS_H_

#include <cstdint>
#include <map>

#include "absl/status/status.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// How each stage of a job's checkpoint went, by the worker's rank.
using CheckpointReports = std::map<uint32_t, proto::CheckpointReport>;

// Returns a report with the error of `status`, if it has one.
proto::CheckpointReport ReportOf(const absl::Status& status);

// Returns FailedPrecondition for the first error that is not of damage, or else DataLoss for the
// first that is.
absl::Status FirstError(const CheckpointReports& reports);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_CHECKPOINT_REPORTS_H_
