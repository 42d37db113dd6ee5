#include "cc/rpc/served_folder.h"

#include <algorithm>
#include <climits>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {

namespace fs = std::filesystem;

absl::StatusOr<ServedFolder> ServedFolder::At(const std::string& folder) {
  std::error_code error;
  fs::path root = fs::canonical(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot serve ", folder));
  if (!fs::is_directory(root, error)) return Invalid("cannot serve ", folder, ": it is no folder");
  return ServedFolder(std::move(root));
}

absl::StatusOr<std::string> ServedFolder::Resolve(const std::string& path) const {
  if (path.size() > PATH_MAX || absl::StrContains(path, '\0'))
    return Invalid(Quoted(path), " is not a path");
  const auto refusal = [&](const char* how) {
    return absl::PermissionDeniedError(
        absl::StrCat("the path ", Quoted(path), " leads out of the served folder, by ", how));
  };
  fs::path reached = root_;
  for (const fs::path& name : fs::path(path).relative_path().lexically_normal()) {
    if (name.empty() || name == ".") continue;
    if (name == "..") return refusal("\"..\"");
    reached /= name;
    // A link that leads nowhere has an empty target.
    if (std::error_code error;
        fs::is_symlink(reached, error) && !Contains(fs::canonical(reached, error)))
      return refusal("a symbolic link");
  }
  return reached.string();
}

absl::StatusOr<std::string> ServedFolder::ResolveEntry(const std::string& path) const {
  GRADWIRE_ASSIGN_OR_RETURN(std::string own, Resolve(path));
  if (own != root_.string()) return own;
  return absl::PermissionDeniedError(
      absl::StrCat("the path ", Quoted(path), " is the served folder itself"));
}

bool ServedFolder::Contains(const fs::path& path) const {
  return std::mismatch(root_.begin(), root_.end(), path.begin(), path.end()).first == root_.end();
}

}  // namespace gradwire
