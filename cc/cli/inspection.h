#ifndef GRADWIRE_CC_CLI_INSPECTION_H_
#define GRADWIRE_CC_CLI_INSPECTION_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/base/file_system.h"
#include "proto/inspect.pb.h"

namespace gradwire {

// Verifies a run's folder, a checkpoint, a tensor file or a safetensors file, in
// little memory, and says what it holds. A run's folder is an error only if none
// of its checkpoints is good.
absl::StatusOr<proto::Inspection> Inspect(FileSystem& files, const std::string& path);

// Atomically writes the weights and buffers of what was inspected to `to`, as
// safetensors.
absl::Status ExportWeights(FileSystem& files, const proto::Inspection& inspection,
                           const std::string& to);

// Returns a table for people, with control characters escaped.
std::string FormatInspection(const proto::Inspection& inspection);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_INSPECTION_H_
