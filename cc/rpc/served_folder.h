#ifndef GRADWIRE_CC_RPC_SERVED_FOLDER_H_
#define GRADWIRE_CC_RPC_SERVED_FOLDER_H_

#include <filesystem>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace gradwire {

// A folder of this machine, to which other machines' paths are confined. Immutable.
class ServedFolder {
 public:
  // The folder must exist. One that is made here could stand in for a disk that is not mounted.
  static absl::StatusOr<ServedFolder> At(const std::string& folder);

  // Returns this machine's name for `path`, which counts from the folder even if it is absolute,
  // and need not exist. Returns PermissionDenied if ".." or a symbolic link leads out. The answer
  // holds for as long as nothing in the folder is renamed or linked.
  absl::StatusOr<std::string> Resolve(const std::string& path) const;

  // The same for a path that is to be made or removed, which the folder itself may not be.
  absl::StatusOr<std::string> ResolveEntry(const std::string& path) const;

 private:
  explicit ServedFolder(std::filesystem::path root) : root_(std::move(root)) {}

  bool Contains(const std::filesystem::path& path) const;

  std::filesystem::path root_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_SERVED_FOLDER_H_
