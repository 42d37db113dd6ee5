#include "cc/rpc/file_leases.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "cc/base/lock_file.h"
#include "cc/base/status_macros.h"
#include "cc/rpc/file_link.h"

namespace gradwire {
namespace {

// gRPC tells a call that its caller has gone only when it asks.
constexpr absl::Duration kTick = absl::Milliseconds(50);

// It follows what LockFile writes, and so is wiped out by whoever locks the file next.
std::string Signature(uint64_t holder) { return absl::StrCat("for ", absl::Hex(holder), "\n"); }

absl::Status Lost(const std::string& path) {
  return absl::AbortedError(absl::StrCat(
      "this process has lost its lock ", path,
      ". Another took it while this one was out of touch, or the file has been removed"));
}

}  // namespace

// Destroying it closes it, which unlocks it.
struct FileLeases::File {
  static absl::StatusOr<std::shared_ptr<File>> Open(const std::string& path, int flags) {
    const int descriptor = open(path.c_str(), flags | O_RDWR | O_NONBLOCK | O_CLOEXEC, 0666);
    if (const int error = errno; descriptor < 0)
      return absl::ErrnoToStatus(error, absl::StrCat("cannot open ", path));
    return std::make_shared<File>(path, descriptor);
  }

  static absl::StatusOr<std::shared_ptr<File>> OpenIfSignedBy(const std::string& path,
                                                              uint64_t holder) {
    absl::StatusOr<std::shared_ptr<File>> file = Open(path, 0);
    if (file.ok() ? !(*file)->IsSignedBy(holder) : absl::IsNotFound(file.status()))
      return Lost(path);
    return file;
  }

  File(std::string own_path, int own_descriptor)
      : path(std::move(own_path)), descriptor(own_descriptor) {}
  ~File() { close(descriptor); }

  File(const File&) = delete;
  File& operator=(const File&) = delete;

  void Sign(uint64_t holder) {
    const std::string line = Signature(holder);
    lseek(descriptor, 0, SEEK_END);
    is_signed = write(descriptor, line.data(), line.size()) == static_cast<ssize_t>(line.size()) &&
                fsync(descriptor) == 0;
  }

  bool IsSignedBy(uint64_t holder) const {
    std::array<char, 512> text{};
    const ssize_t size = pread(descriptor, text.data(), text.size(), 0);
    return size > 0 && absl::EndsWith({text.data(), static_cast<size_t>(size)}, Signature(holder));
  }

  const std::string path;
  const int descriptor;
  // On a full disk the lock holds all the same, for as long as its lease does.
  bool is_signed = true;
};

absl::StatusOr<uint64_t> FileLeases::Take(const std::string& path, uint64_t holder) {
  {
    const absl::MutexLock lock(&mutex_);
    for (const auto& [each, lease] : by_holder_) {
      if (lease.file->path == path) return each == holder ? 0 : lease.renewal;
    }
  }
  GRADWIRE_ASSIGN_OR_RETURN(std::shared_ptr<File> file, File::Open(path, O_CREAT));
  GRADWIRE_RETURN_IF_ERROR(LockFile(file->descriptor, path, absl::ZeroDuration()));
  file->Sign(holder);
  Grant(holder, std::move(file));
  return 0;
}

absl::Status FileLeases::Check(const std::string& path, uint64_t holder) {
  {
    const absl::MutexLock lock(&mutex_);
    const auto found = by_holder_.find(holder);
    if (found != by_holder_.end() && !found->second.file->is_signed) return absl::OkStatus();
  }
  return File::OpenIfSignedBy(path, holder).status();
}

absl::Status FileLeases::Retake(const std::string& path, uint64_t holder) {
  if (const absl::MutexLock lock(&mutex_); by_holder_.count(holder) > 0) return absl::OkStatus();
  GRADWIRE_ASSIGN_OR_RETURN(std::shared_ptr<File> file, File::OpenIfSignedBy(path, holder));
  if (flock(file->descriptor, LOCK_EX | LOCK_NB) != 0 || !file->IsSignedBy(holder))
    return Lost(path);
  Grant(holder, std::move(file));
  return absl::OkStatus();
}

bool FileLeases::Hold(uint64_t holder, absl::FunctionRef<bool()> has_gone) {
  const absl::MutexLock lock(&mutex_);
  const auto has_ended = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return by_holder_.count(holder) == 0;
  };
  if (has_ended()) return false;
  const uint64_t renewal = Renew(holder);
  const absl::Time end = env_.Now() + kHoldTime;
  while (!has_gone()) {
    if (env_.Now() >= end || env_.AwaitFor(mutex_, has_ended, kTick)) return true;
  }
  EndUnlessRenewed(holder, renewal);
  return true;
}

void FileLeases::Release(uint64_t holder) {
  absl::ReleasableMutexLock lock(&mutex_);
  const auto lease = by_holder_.extract(holder);
  lock.Release();
  // So that a renewal which is still on its way takes nothing.
  if (lease) std::ignore = ftruncate(lease.mapped().file->descriptor, 0);
}

bool FileLeases::IsEmpty() {
  const absl::MutexLock lock(&mutex_);
  return by_holder_.empty();
}

uint64_t FileLeases::Renew(uint64_t holder) {
  const uint64_t renewal = by_holder_.at(holder).renewal = ++renewals_;
  env_.After(kLeaseTime, [weak = weak_from_this(), holder, renewal] {
    if (const std::shared_ptr<FileLeases> self = weak.lock()) {
      const absl::MutexLock lock(&self->mutex_);
      self->EndUnlessRenewed(holder, renewal);
    }
  });
  return renewal;
}

void FileLeases::EndUnlessRenewed(uint64_t holder, uint64_t renewal) {
  const auto found = by_holder_.find(holder);
  if (found != by_holder_.end() && found->second.renewal == renewal) by_holder_.erase(found);
}

void FileLeases::Grant(uint64_t holder, std::shared_ptr<File> file) {
  const absl::MutexLock lock(&mutex_);
  by_holder_[holder].file = std::move(file);
  Renew(holder);
}

}  // namespace gradwire
