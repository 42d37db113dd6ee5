#ifndef GRADWIRE_CC_CHECKPOINT_CHECKPOINT_FILES_H_
#define GRADWIRE_CC_CHECKPOINT_CHECKPOINT_FILES_H_

// The files of one checkpoint.

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/base/byte_stream.h"
#include "cc/base/file_system.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/checkpoint/manifest.h"
#include "cc/tensor/read_limits.h"
#include "cc/tensor/tensor_map.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {

// A checkpoint may be as large as its model. No tensor is given more memory than
// its file has bytes.
inline constexpr ReadLimits kOnlyTheFileLimits = {std::numeric_limits<uint64_t>::max(),
                                                  std::numeric_limits<uint32_t>::max()};

// Returns the path of a part's tensor file in the checkpoint at `path`.
std::string PartPath(const std::string& path, const std::string& part);

// Adds the tables' files to the checkpoint that is being written at `path`, and to its manifest.
using RowWriter = std::function<absl::Status(const std::string& path, proto::Manifest& manifest)>;

// Writes into the existing folder `path`, and syncs every file and the folder. If the checkpoint at
// `previous` has the same frozen weights, both then share that file.
absl::Status WriteCheckpoint(FileSystem& files, const std::string& path,
                             const Checkpoint& checkpoint, const std::string& previous = "",
                             const RowWriter& rows = nullptr);

// The steps of that, for a checkpoint that has several writers.
absl::StatusOr<std::vector<proto::Manifest::Part>> WriteParts(FileSystem& files,
                                                              const std::string& path,
                                                              const Checkpoint& checkpoint,
                                                              const std::string& previous);
// `write` must give its sink one whole tensor file.
absl::StatusOr<proto::Manifest::Part> WritePart(
    FileSystem& files, const std::string& path, const std::string& name,
    absl::FunctionRef<absl::Status(ByteSink& sink)> write);

// Makes the existing folder `to` a checkpoint with this manifest, and with the parts of the one at
// `from`. It shares their files where it can.
absl::Status CopyCheckpoint(FileSystem& files, const std::string& from, const std::string& to,
                            const proto::Manifest& manifest);

// Whether the files' server did not answer or did not let this process in. Such an error says
// nothing about the files.
bool IsOutOfReach(const absl::Status& status);

// Whether a checkpoint that gave this error is damaged. If not, going back to an
// older one would throw good work away.
bool IsDamage(const absl::Status& status);

// Checks the files of rows in the checkpoint at `path`, which VisitCheckpoint passes over.
absl::Status VerifyRows(FileSystem& files, const std::string& path);

// Verifies the checkpoint in the folder `path`, and reads all but its rows. Errors name the file.
absl::StatusOr<Checkpoint> ReadCheckpoint(FileSystem& files, const std::string& path);

// The same, but gives each part's tensor file to `read`, which must read it all,
// or none of it to pass the part over.
absl::StatusOr<proto::RunState> VisitCheckpoint(
    FileSystem& files, const std::string& path,
    absl::FunctionRef<absl::Status(const std::string& part, ByteSource& source)> read);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CHECKPOINT_CHECKPOINT_FILES_H_
