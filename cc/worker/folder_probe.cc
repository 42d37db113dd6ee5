#include "cc/worker/folder_probe.h"

#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint_files.h"

namespace gradwire {
namespace {

constexpr absl::string_view kPrefix = ".gradwire-job-";

}  // namespace

FolderProbe::FolderProbe(const CheckpointOptions& options, uint64_t job)
    : options_(options), path_(absl::StrCat(options.folder, "/", kPrefix, absl::Hex(job))) {}

absl::Status FolderProbe::Create() const {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                            options_.files->List(options_.folder));
  for (const std::string& name : names) {
    if (absl::StartsWith(name, kPrefix))
      options_.files->Remove(absl::StrCat(options_.folder, "/", name)).IgnoreError();
  }
  return options_.files->Create(path_).status();
}

absl::Status FolderProbe::Check() const {
  absl::Status opened = options_.files->Open(path_).status();
  if (opened.ok() || IsOutOfReach(opened)) return opened;
  return absl::FailedPreconditionError(absl::StrCat(
      "its checkpoint folder ", options_.folder,
      " is not the one that the first worker has. All must share one folder, as over NFS, or "
      "have the same file server: run `gradwire serve --folder DIR`, and set GRADWIRE_FILES"));
}

void FolderProbe::Remove() const { options_.files->Remove(path_).IgnoreError(); }

}  // namespace gradwire
