#ifndef GRADWIRE_CC_WORKER_FOLDER_PROBE_H_
#define GRADWIRE_CC_WORKER_FOLDER_PROBE_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "cc/worker/run_options.h"

namespace gradwire {

// An empty file in the checkpoint folder, by which a job's workers know that they share it. It
// stays while the job runs, for those that join late. The options must outlive it.
class FolderProbe {
 public:
  FolderProbe(const CheckpointOptions& options, uint64_t job);

  // Also removes those of earlier jobs.
  absl::Status Create() const;

  // Returns FailedPrecondition unless the file is there.
  absl::Status Check() const;

  void Remove() const;

 private:
  const CheckpointOptions& options_;
  const std::string path_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_FOLDER_PROBE_H_
