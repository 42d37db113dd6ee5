#ifndef GRADWIRE_CC_BASE_FILE_SYSTEM_H_
#define GRADWIRE_CC_BASE_FILE_SYSTEM_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/base/byte_stream.h"

namespace gradwire {

// A new file. Destroying it closes it.
class WritableFile : public ByteSink {
 public:
  // Returns once the contents would survive a loss of power. The file's name
  // needs SyncDirectory as well.
  virtual absl::Status Sync() = 0;
};

// Released when it is destroyed, or when its process ends in any way.
class FileLock {
 public:
  virtual ~FileLock() = default;
};

// All file I/O goes through this, so that tests can make it fail. Every error
// names the path; a missing one is NotFound. Safe for concurrent use.
class FileSystem {
 public:
  // The machine's own.
  static FileSystem& Posix();

  virtual ~FileSystem() = default;

  // Creates the file, or empties it.
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) = 0;
  virtual absl::StatusOr<std::unique_ptr<ByteSource>> Open(const std::string& path) = 0;

  // Atomically, replacing any file at `to`.
  virtual absl::Status Rename(const std::string& from, const std::string& to) = 0;

  // Gives a file a second name, which must be new. Many file systems cannot.
  virtual absl::Status Link(const std::string& /*from*/, const std::string& to) {
    return absl::UnimplementedError("cannot link " + to);
  }

  // Removes a file or an empty directory.
  virtual absl::Status Remove(const std::string& path) = 0;

  // Also creates its parents. It is no error if it exists.
  virtual absl::Status CreateDirectory(const std::string& path) = 0;

  // Returns the names in a directory, sorted.
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& path) = 0;

  // Returns once the names in a directory would survive a loss of power.
  virtual absl::Status SyncDirectory(const std::string& path) = 0;

  // Locks a file, which it creates if need be. Returns Unavailable, at once, if
  // anyone holds the lock, in this process or another.
  virtual absl::StatusOr<std::unique_ptr<FileLock>> Lock(const std::string& path) = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_FILE_SYSTEM_H_
