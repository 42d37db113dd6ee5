#include "cc/checkpoint/checkpoint_folder.h"

#include <filesystem>
#include <functional>
#include <map>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint_files.h"
#include "cc/tensor/tensor_file.h"

namespace gradwire {
namespace {

// Ends the name of a checkpoint that is being written or removed.
constexpr absl::string_view kPartial = ".partial";

// Returns the number that orders a checkpoint. The step would not do: a run can
// go back to an earlier one, or save twice at the same.
std::optional<uint32_t> SerialOf(absl::string_view name) {
  const std::pair<absl::string_view, absl::string_view> halves =
      absl::StrSplit(name, absl::MaxSplits("-step-", 1));
  uint32_t serial = 0;
  uint64_t step = 0;
  if (absl::SimpleAtoi(halves.first, &serial) && absl::SimpleAtoi(halves.second, &step))
    return serial;
  return std::nullopt;
}

// Returns the name that a partial checkpoint is to have.
absl::string_view StemOf(absl::string_view name) { return name.substr(0, name.find('.')); }

// Makes the folder's own name durable, and those of any parents made with it.
absl::Status SyncParents(FileSystem& files, std::filesystem::path path) {
  while (path.has_relative_path()) {
    path = path.parent_path();
    const absl::Status status = files.SyncDirectory(path.empty() ? "." : path.string());
    if (!status.ok()) return absl::IsPermissionDenied(status) ? absl::OkStatus() : status;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ListCheckpoints(FileSystem& files,
                                                         const std::string& folder) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(folder));
  std::multimap<uint32_t, std::string, std::greater<>> by_serial;
  for (const std::string& name : names) {
    if (const std::optional<uint32_t> serial = SerialOf(name)) by_serial.emplace(*serial, name);
  }
  std::vector<std::string> paths;
  paths.reserve(by_serial.size());
  for (const auto& [serial, name] : by_serial) paths.push_back(absl::StrCat(folder, "/", name));
  return paths;
}

std::string PublishedPath(const std::string& partial) {
  return partial.substr(0, partial.find('.', partial.rfind('/')));
}

std::string DamagedWarning(absl::string_view path, const absl::Status& damage) {
  return absl::StrCat("The checkpoint ", path,
                      " is damaged, so the one before it is tried: ", damage.message());
}

absl::Status NoGoodCheckpoint(absl::string_view folder, absl::string_view problems) {
  return absl::DataLossError(absl::StrCat("no checkpoint in ", folder,
                                          " is good. To start afresh, move them away.", problems));
}

absl::StatusOr<std::unique_ptr<CheckpointFolder>> CheckpointFolder::Open(FileSystem& files,
                                                                         std::string path, int keep,
                                                                         int rank) {
  if (keep < 1)
    return Invalid("the number of checkpoints to keep must be at least 1, but is ", keep);
  if (path.empty()) return Invalid("the checkpoint folder has no name");
  if (files.Open(absl::StrCat(path, "/", kManifestFile)).ok()) {
    return Invalid(path, " is a single checkpoint. Give the folder that holds it");
  }
  GRADWIRE_RETURN_IF_ERROR(files.CreateDirectory(path));
  GRADWIRE_RETURN_IF_ERROR(SyncParents(files, path));
  absl::StatusOr<std::unique_ptr<FileLock>> lock =
      files.Lock(absl::StrCat(path, "/lock", rank == 0 ? "" : absl::StrCat("-", rank)));
  if (absl::IsUnavailable(lock.status())) {
    return absl::UnavailableError(
        absl::StrCat("another job or trainer is using the checkpoint folder ", path,
                     ". Stop it, or give this one a folder of its own"));
  }
  GRADWIRE_RETURN_IF_ERROR(lock.status());
  return absl::WrapUnique(new CheckpointFolder(files, std::move(path), keep, *std::move(lock)));
}

CheckpointFolder::CheckpointFolder(FileSystem& files, std::string path, int keep,
                                   std::unique_ptr<FileLock> lock)
    : files_(files), path_(std::move(path)), keep_(keep), lock_(std::move(lock)) {}

absl::StatusOr<std::optional<Checkpoint>> CheckpointFolder::ReadNewest(Warn warn) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> paths, ListCheckpoints(files_, path_));
  std::string problems;
  for (const std::string& path : paths) {
    absl::StatusOr<Checkpoint> checkpoint = ReadCheckpoint(files_, path);
    if (checkpoint.ok()) return *std::move(checkpoint);
    const absl::Status& status = checkpoint.status();
    if (!IsDamage(status)) return status;
    warn(DamagedWarning(path, status));
    absl::StrAppend(&problems, "\n  ", status.message());
    damaged_.insert(path);
  }
  if (paths.empty()) return std::nullopt;
  return NoGoodCheckpoint(path_, problems);
}

absl::Status CheckpointFolder::Write(const Checkpoint& checkpoint, const RowWriter& rows) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::string previous, Newest());
  GRADWIRE_ASSIGN_OR_RETURN(const std::string name, Begin(checkpoint.run.step()));
  if (absl::Status status =
          WriteCheckpoint(files_, absl::StrCat(path_, "/", name), checkpoint, previous, rows);
      !status.ok()) {
    Discard(name);  // It only frees space, and the next write tries again.
    return status;
  }
  return Publish(name, checkpoint.run.has_metric());
}

absl::Status CheckpointFolder::AddCopy(const std::string& path) {
  const auto scan = [](const std::string& /*part*/, ByteSource& source) {
    return ScanTensorFile(source, kOnlyTheFileLimits).status();
  };
  GRADWIRE_RETURN_IF_ERROR(VisitCheckpoint(files_, path, scan).status());
  GRADWIRE_RETURN_IF_ERROR(VerifyRows(files_, path));
  GRADWIRE_ASSIGN_OR_RETURN(proto::Manifest manifest, ReadManifest(files_, path));
  manifest.mutable_run()->clear_metric();
  return Add(path, manifest);
}

absl::Status CheckpointFolder::Add(const std::string& from, const proto::Manifest& manifest) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::string name, Begin(manifest.run().step()));
  GRADWIRE_RETURN_IF_ERROR(CopyCheckpoint(files_, from, absl::StrCat(path_, "/", name), manifest));
  return Rename(name);
}

absl::Status CheckpointFolder::KeepAsBest(const std::string& path) {
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Manifest manifest, ReadManifest(files_, path));
  GRADWIRE_RETURN_IF_ERROR(files_.CreateDirectory(BestFolder(path_)));
  GRADWIRE_RETURN_IF_ERROR(files_.SyncDirectory(path_));
  return CheckpointFolder(files_, BestFolder(path_), /*keep=*/1, nullptr).Add(path, manifest);
}

absl::StatusOr<std::string> CheckpointFolder::Newest() const {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> paths, ListCheckpoints(files_, path_));
  return paths.empty() ? "" : paths[0];
}

absl::StatusOr<std::optional<double>> CheckpointFolder::BestMetric() const {
  const absl::StatusOr<std::vector<std::string>> paths = ListCheckpoints(files_, BestFolder(path_));
  if (absl::IsNotFound(paths.status())) return std::nullopt;
  GRADWIRE_RETURN_IF_ERROR(paths.status());
  if (paths->empty()) return std::nullopt;
  const absl::StatusOr<proto::Manifest> manifest = ReadManifest(files_, paths->front());
  if (manifest.ok()) return manifest->run().metric();
  if (absl::IsDataLoss(manifest.status()) || absl::IsNotFound(manifest.status()))
    return std::nullopt;
  return manifest.status();
}

absl::StatusOr<std::string> CheckpointFolder::Begin(int64_t step, uint64_t tag) {
  GRADWIRE_RETURN_IF_ERROR(RemovePartial());
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> paths, ListCheckpoints(files_, path_));
  const uint32_t newest =
      paths.empty() ? 0 : SerialOf(paths[0].substr(path_.size() + 1)).value_or(0);
  std::string name = absl::StrFormat("%06u-step-%d%s%s", newest + 1, step,
                                     tag == 0 ? "" : absl::StrFormat(".%016x", tag), kPartial);
  GRADWIRE_RETURN_IF_ERROR(files_.CreateDirectory(absl::StrCat(path_, "/", name)));
  return name;
}

absl::Status CheckpointFolder::Publish(const std::string& name, bool is_best) {
  // First, since a run that resumed from this checkpoint would never offer it again.
  absl::Status status = is_best ? KeepAsBest(absl::StrCat(path_, "/", name)) : absl::OkStatus();
  status.Update(Rename(name));
  return status;
}

absl::Status CheckpointFolder::Rename(const std::string& name) {
  GRADWIRE_RETURN_IF_ERROR(
      files_.Rename(absl::StrCat(path_, "/", name), absl::StrCat(path_, "/", StemOf(name))));
  GRADWIRE_RETURN_IF_ERROR(files_.SyncDirectory(path_));
  return Annotate("the checkpoint was written, but an old one could not be removed", RemoveOld());
}

absl::Status CheckpointFolder::RemoveOld() {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> paths, ListCheckpoints(files_, path_));
  int kept = 0;
  for (const std::string& path : paths) {
    if (kept == keep_) {
      GRADWIRE_RETURN_IF_ERROR(files_.Rename(path, absl::StrCat(path, kPartial)));
    } else if (damaged_.count(path) == 0) {
      ++kept;
    }
  }
  // Otherwise a loss of power could leave an emptied folder under its old name.
  GRADWIRE_RETURN_IF_ERROR(files_.SyncDirectory(path_));
  return RemovePartial();
}

absl::Status CheckpointFolder::RemovePartial() {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> names, files_.List(path_));
  for (const std::string& name : names) {
    if (!absl::EndsWith(name, kPartial) || !SerialOf(StemOf(name))) continue;
    // A worker that its job has given up may be removing it too.
    if (absl::Status status = RemoveFolder(name); !status.ok() && !absl::IsNotFound(status))
      return status;
  }
  return absl::OkStatus();
}

absl::Status CheckpointFolder::RemoveFolder(const std::string& name) {
  // This process may have been given up by its job, and the folder be another's work in progress.
  // That one must then fail to publish it, and not publish half of it.
  const std::string path = absl::StrCat(path_, "/", name, kPartial);
  GRADWIRE_RETURN_IF_ERROR(files_.Rename(absl::StrCat(path_, "/", name), path));
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> contents, files_.List(path));
  for (const std::string& file : contents)
    GRADWIRE_RETURN_IF_ERROR(files_.Remove(absl::StrCat(path, "/", file)));
  return files_.Remove(path);
}

}  // namespace gradwire
