#include "cc/base/atomic_file.h"

#include <filesystem>
#include <random>
#include <system_error>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {

absl::Status WriteAtomically(FileSystem& files, const std::string& path,
                             absl::FunctionRef<absl::Status(ByteSink& sink)> write) {
  std::error_code missing;
  const std::filesystem::path real = std::filesystem::canonical(path, missing);
  const std::string target = missing ? path : real.string();
  if (std::filesystem::is_other(path, missing)) {
    GRADWIRE_ASSIGN_OR_RETURN(const auto device, files.Create(path));
    return write(*device);
  }

  const std::string partial =
      absl::StrCat(target, ".", absl::Hex(std::random_device()()), ".partial");
  absl::Status status = CatchAsStatus([&]() -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(const auto file, files.Create(partial));
    GRADWIRE_RETURN_IF_ERROR(write(*file));
    GRADWIRE_RETURN_IF_ERROR(file->Sync());
    return files.Rename(partial, target);
  });
  if (!status.ok()) {
    files.Remove(partial).IgnoreError();  // The first failure is the one to report.
    return status;
  }
  const std::filesystem::path parent = std::filesystem::path(target).parent_path();
  return files.SyncDirectory(parent.empty() ? "." : parent.string());
}

}  // namespace gradwire
