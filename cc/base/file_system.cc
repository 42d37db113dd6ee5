#include "cc/base/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/base/lock_file.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

absl::Status Failure(absl::string_view action, const std::string& path, int error = errno) {
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", action, " ", path));
}

class PosixFile : public WritableFile, public ByteSource, public FileLock {
 public:
  static absl::StatusOr<std::unique_ptr<PosixFile>> Open(const std::string& path, int flags) {
    const int descriptor = TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC, 0666));
    if (descriptor < 0) return Failure("open", path);
    return std::make_unique<PosixFile>(path, descriptor);
  }

  PosixFile(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  ~PosixFile() override { close(descriptor_); }

  PosixFile(const PosixFile&) = delete;
  PosixFile& operator=(const PosixFile&) = delete;

  absl::Status Append(absl::string_view bytes) override {
    while (!bytes.empty()) {
      const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor_, bytes.data(), bytes.size()));
      if (written < 0) return Failure("write", path_);
      bytes.remove_prefix(written);
    }
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    // EINVAL comes from what has nothing to sync, such as a pipe.
    if (fsync(descriptor_) != 0 && errno != EINVAL) return Failure("sync", path_);
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> Read(char* buffer, size_t size) override {
    size_t total = 0;
    while (total < size) {
      const ssize_t got = TEMP_FAILURE_RETRY(read(descriptor_, buffer + total, size - total));
      if (got < 0) return Failure("read", path_);
      if (got == 0) break;
      total += got;
    }
    position_ += total;
    return total;
  }

  std::optional<uint64_t> Remaining() const override {
    struct stat facts{};
    if (fstat(descriptor_, &facts) != 0 || !S_ISREG(facts.st_mode)) return std::nullopt;
    return std::max<uint64_t>(facts.st_size, position_) - position_;
  }

  absl::Status Lock() { return LockFile(descriptor_, path_); }

 private:
  const std::string path_;
  const int descriptor_;
  uint64_t position_ = 0;
};

class PosixFileSystem : public FileSystem {
 public:
  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    return PosixFile::Open(path, O_WRONLY | O_CREAT | O_TRUNC);
  }

  absl::StatusOr<std::unique_ptr<ByteSource>> Open(const std::string& path) override {
    return PosixFile::Open(path, O_RDONLY);
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    if (std::rename(from.c_str(), to.c_str()) != 0) return Failure("rename a file to", to);
    return absl::OkStatus();
  }

  absl::Status Link(const std::string& from, const std::string& to) override {
    return link(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : Failure("link", to);
  }

  absl::Status Remove(const std::string& path) override {
    return std::remove(path.c_str()) == 0 ? absl::OkStatus() : Failure("remove", path);
  }

  absl::Status CreateDirectory(const std::string& path) override {
    std::error_code error;
    std::filesystem::create_directories(path, error);
    return error ? Failure("create the folder", path, error.value()) : absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& path) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator each(path, error), end; !error && each != end;
         each.increment(error)) {
      names.push_back(each->path().filename());
    }
    if (error) return Failure("list", path, error.value());
    std::sort(names.begin(), names.end());
    return names;
  }

  absl::Status SyncDirectory(const std::string& path) override {
    GRADWIRE_ASSIGN_OR_RETURN(auto directory, PosixFile::Open(path, O_RDONLY | O_DIRECTORY));
    return directory->Sync();
  }

  absl::StatusOr<std::unique_ptr<FileLock>> Lock(const std::string& path) override {
    GRADWIRE_ASSIGN_OR_RETURN(auto file, PosixFile::Open(path, O_RDWR | O_CREAT));
    GRADWIRE_RETURN_IF_ERROR(file->Lock());
    return file;
  }
};

}  // namespace

FileSystem& FileSystem::Posix() {
  static auto* const posix = new PosixFileSystem;
  return *posix;
}

}  // namespace gradwire
