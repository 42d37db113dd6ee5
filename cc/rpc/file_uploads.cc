#include "cc/rpc/file_uploads.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

// After this, a file's writer is taken to have died.
constexpr absl::Duration kLongestIdle = absl::Hours(1);

}  // namespace

struct FileUploads::Upload {
  struct stat facts{};
  absl::Mutex mutex;
  std::unique_ptr<WritableFile> file ABSL_PT_GUARDED_BY(mutex);
  uint64_t size ABSL_GUARDED_BY(mutex) = 0;
  absl::Status status ABSL_GUARDED_BY(mutex);
};

absl::Status FileUploads::Create(uint64_t id, const std::string& path) {
  Abandon(path);
  if (const int error = unlink(path.c_str()) == 0 ? 0 : errno; error != 0 && error != ENOENT)
    return absl::ErrnoToStatus(error, absl::StrCat("cannot replace ", path));
  auto upload = std::make_shared<Upload>();
  GRADWIRE_ASSIGN_OR_RETURN(upload->file, FileSystem::Posix().Create(path));
  lstat(path.c_str(), &upload->facts);
  const absl::MutexLock lock(&mutex_);
  const absl::Time now = env_.Now();
  absl::erase_if(by_id_, [&](const auto& each) { return now - each.second.used > kLongestIdle; });
  by_id_[id] = {std::move(upload), now};
  return absl::OkStatus();
}

absl::Status FileUploads::Write(uint64_t id, uint64_t offset, absl::string_view bytes) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::shared_ptr<Upload> upload, Find(id));
  const absl::MutexLock lock(&upload->mutex);
  GRADWIRE_RETURN_IF_ERROR(upload->status);
  if (offset > upload->size)
    return Invalid("a write at ", offset, " would leave a gap after ", upload->size, " bytes");
  bytes = absl::ClippedSubstr(bytes, upload->size - offset);
  upload->size += bytes.size();
  return upload->status = upload->file->Append(bytes);
}

absl::Status FileUploads::Sync(uint64_t id) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::shared_ptr<Upload> upload, Find(id));
  const absl::MutexLock lock(&upload->mutex);
  GRADWIRE_RETURN_IF_ERROR(upload->status);
  return upload->status = upload->file->Sync();
}

void FileUploads::Close(uint64_t id) {
  const absl::MutexLock lock(&mutex_);
  by_id_.erase(id);
}

void FileUploads::Abandon(const std::string& path) {
  struct stat facts{};
  if (lstat(path.c_str(), &facts) != 0 || facts.st_nlink != 1) return;
  const absl::MutexLock lock(&mutex_);
  absl::erase_if(by_id_, [&](const auto& each) {
    const struct stat& own = each.second.upload->facts;
    return own.st_dev == facts.st_dev && own.st_ino == facts.st_ino;
  });
}

absl::StatusOr<std::shared_ptr<FileUploads::Upload>> FileUploads::Find(uint64_t id) {
  const absl::MutexLock lock(&mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) {
    return absl::AbortedError(
        "the server has restarted while the file was being written, or the file has been removed");
  }
  found->second.used = env_.Now();
  return found->second.upload;
}

}  // namespace gradwire
