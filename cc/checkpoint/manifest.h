#ifndef GRADWIRE_CC_CHECKPOINT_MANIFEST_H_
#define GRADWIRE_CC_CHECKPOINT_MANIFEST_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/file_system.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {

inline constexpr uint32_t kCheckpointVersion = 2;
inline constexpr size_t kMaxManifestBytes = size_t{1} << 28;

// Returns the bytes of the file, or InvalidArgument for a bad part name or size.
absl::StatusOr<std::string> EncodeManifest(const proto::Manifest& manifest,
                                           uint32_t version = kCheckpointVersion);

// Returns Unimplemented for a newer format version, and DataLoss for damage.
absl::StatusOr<proto::Manifest> DecodeManifest(absl::string_view bytes);

inline constexpr const char* kManifestFile = "manifest";

// Each takes the path of a checkpoint, and its errors name the file. The first syncs the folder
// too.
absl::Status WriteManifest(FileSystem& files, const std::string& path,
                           const proto::Manifest& manifest);
absl::StatusOr<proto::Manifest> ReadManifest(FileSystem& files, const std::string& path);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CHECKPOINT_MANIFEST_H_
