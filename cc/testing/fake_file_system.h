#ifndef GRADWIRE_CC_TESTING_FAKE_FILE_SYSTEM_H_
#define GRADWIRE_CC_TESTING_FAKE_FILE_SYSTEM_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "cc/base/file_system.h"

namespace gradwire::testing {

// A file system in memory that can fail, fill up and lose power. Paths are
// absolute. One thread at a time may use it.
class FakeFileSystem : public FileSystem {
 public:
  // What survives a loss of power, beyond what was synced.
  enum class Survivors : uint8_t { kNothing, kNames };

  FakeFileSystem();

  // Called before each operation, those on open files too. An error fails it.
  std::function<absl::Status()> before_call = [] { return absl::OkStatus(); };

  // The most bytes that all files together may hold.
  size_t capacity = std::numeric_limits<size_t>::max();

  void LosePower(Survivors survivors);
  size_t BytesUsed() const;

  // The contents of an existing file, for a test to damage.
  std::string& Contents(const std::string& path);

  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) override;
  absl::StatusOr<std::unique_ptr<ByteSource>> Open(const std::string& path) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status Link(const std::string& from, const std::string& to) override;
  absl::Status Remove(const std::string& path) override;
  absl::Status CreateDirectory(const std::string& path) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& path) override;
  absl::Status SyncDirectory(const std::string& path) override;
  absl::StatusOr<std::unique_ptr<FileLock>> Lock(const std::string& path) override;

 private:
  struct Node;
  class File;

  absl::StatusOr<std::shared_ptr<Node>> Find(const std::string& path, bool create = false) const;

  std::shared_ptr<Node> root_;
};

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_FAKE_FILE_SYSTEM_H_
