#ifndef GRADWIRE_CC_CHECKPOINT_CHECKPOINT_FOLDER_H_
#define GRADWIRE_CC_CHECKPOINT_CHECKPOINT_FOLDER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/file_system.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/checkpoint/checkpoint_files.h"

namespace gradwire {

using Warn = absl::FunctionRef<void(absl::string_view message)>;

// Returns the paths of the checkpoints in a run's folder, the newest first.
absl::StatusOr<std::vector<std::string>> ListCheckpoints(FileSystem& files,
                                                         const std::string& folder);

// Returns the path of a folder like any run's, within this one, that has only the best checkpoint.
inline std::string BestFolder(const std::string& folder) { return folder + "/best"; }

// Returns the path that a checkpoint which is being written at `partial` is to have.
std::string PublishedPath(const std::string& partial);

// What a run is told when it passes a checkpoint over, and when none is left.
std::string DamagedWarning(absl::string_view path, const absl::Status& damage);
absl::Status NoGoodCheckpoint(absl::string_view folder, absl::string_view problems);

// The last few checkpoints of one run, each in a folder such as 000007-step-3500.
// Whenever the process or the machine stops, the newest is whole.
// Not safe for concurrent use.
class CheckpointFolder {
 public:
  // Creates the folder if need be, and locks it for as long as the result lives.
  // Returns Unavailable if another job has it. `files` must outlive the result.
  // Each worker of a job has a lock of its own.
  static absl::StatusOr<std::unique_ptr<CheckpointFolder>> Open(FileSystem& files, std::string path,
                                                                int keep, int rank = 0);

  // Returns the newest good checkpoint, with a warning for each damaged one that
  // is newer, or nothing if the folder holds none at all. Returns DataLoss if it
  // holds only damaged ones, and Unimplemented on meeting a newer format.
  absl::StatusOr<std::optional<Checkpoint>> ReadNewest(Warn warn);

  // Durably adds a checkpoint, and then removes all but the last few. One that has a metric also
  // becomes the best.
  absl::Status Write(const Checkpoint& checkpoint, const RowWriter& rows = nullptr);

  // The same for a copy of the checkpoint at `path`, which is verified first, and has no metric.
  absl::Status AddCopy(const std::string& path);

  // Returns the path of the newest checkpoint, or an empty one.
  absl::StatusOr<std::string> Newest() const;
  // Returns the metric of the best checkpoint, unless there is none that is good.
  absl::StatusOr<std::optional<double>> BestMetric() const;

  // The first and last steps of Write. Begin makes a folder to write into, and
  // returns its name. Publish makes it a checkpoint, and Discard removes it. Where a writer that
  // has been given up may still be at work, each try needs a `tag` of its own, which is not 0.
  absl::StatusOr<std::string> Begin(int64_t step, uint64_t tag = 0);
  absl::Status Publish(const std::string& name, bool is_best = false);
  void Discard(const std::string& name) { RemoveFolder(name).IgnoreError(); }

  // Keeps a checkpoint, by its path, from counting among those that are kept.
  void MarkDamaged(const std::string& path) { damaged_.insert(path); }

 private:
  CheckpointFolder(FileSystem& files, std::string path, int keep, std::unique_ptr<FileLock> lock);

  absl::Status Add(const std::string& from, const proto::Manifest& manifest);
  absl::Status KeepAsBest(const std::string& path);
  absl::Status Rename(const std::string& name);
  absl::Status RemoveOld();
  absl::Status RemovePartial();
  absl::Status RemoveFolder(const std::string& name);

  FileSystem& files_;
  const std::string path_;
  const int keep_;
  const std::unique_ptr<FileLock> lock_;
  // These do not count among those that are kept.
  std::set<std::string> damaged_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CHECKPOINT_CHECKPOINT_FOLDER_H_
