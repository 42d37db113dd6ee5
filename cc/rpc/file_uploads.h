#ifndef GRADWIRE_CC_RPC_FILE_UPLOADS_H_
#define GRADWIRE_CC_RPC_FILE_UPLOADS_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/env.h"

namespace gradwire {

// The files that a file server's callers are writing, by ids of their choice. Once a write or a
// sync has failed, so does every later one of that file. Paths are this machine's.
// Safe for concurrent use.
class FileUploads {
 public:
  explicit FileUploads(Env& env) : env_(env) {}

  // Replaces any file at `path`. It never empties one, which may be a link that the caller does not
  // know it has made, to a file of an earlier checkpoint.
  absl::Status Create(uint64_t id, const std::string& path);

  // Bytes that it has already are passed over. Both return Aborted if the file is not open.
  absl::Status Write(uint64_t id, uint64_t offset, absl::string_view bytes);
  absl::Status Sync(uint64_t id);

  void Close(uint64_t id);

  // Closes the file at `path` if that is its only name. Its writer may have died, and removing a
  // file that is open frees no space.
  void Abandon(const std::string& path);

 private:
  struct Upload;
  struct Entry {
    std::shared_ptr<Upload> upload;
    absl::Time used;
  };

  absl::StatusOr<std::shared_ptr<Upload>> Find(uint64_t id);

  Env& env_;
  absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, Entry> by_id_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_FILE_UPLOADS_H_
