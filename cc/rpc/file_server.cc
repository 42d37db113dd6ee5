#include "cc/rpc/file_server.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/rpc/file_link.h"

namespace gradwire {
namespace {

using Request = proto::FileRequest;

constexpr size_t kMostResults = 1 << 14;

absl::Status CannotRead(const std::string& path, int error = errno) {
  return absl::ErrnoToStatus(error, absl::StrCat("cannot read ", path));
}

// It keeps nothing open, so a reader can go on after the server has restarted.
absl::Status Read(const Request& request, const std::string& path, proto::FileReply& reply) {
  // Opening a pipe would otherwise wait for its writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return CannotRead(path);
  const absl::Cleanup closing = [descriptor] { close(descriptor); };
  struct stat facts{};
  if (fstat(descriptor, &facts) != 0) return CannotRead(path);
  if (!S_ISREG(facts.st_mode)) return absl::FailedPreconditionError(path + " is not a plain file");
  reply.set_size(facts.st_size);
  reply.set_version(absl::StrCat(facts.st_ino, " ", facts.st_size, " ", facts.st_mtim.tv_sec, " ",
                                 facts.st_mtim.tv_nsec));
  if (request.kind() == Request::OPEN) return absl::OkStatus();
  if (request.version() != reply.version())
    return absl::NotFoundError(path + " was replaced while it was being read");
  if (request.offset() >= reply.size()) return absl::OkStatus();
  std::string& data = *reply.mutable_data();
  data.resize(
      std::min<uint64_t>({request.size(), kFileChunkBytes, reply.size() - request.offset()}));
  for (size_t done = 0; done < data.size();) {
    const ssize_t got = TEMP_FAILURE_RETRY(pread(descriptor, &data[done], data.size() - done,
                                                 static_cast<off_t>(request.offset() + done)));
    if (got < 0) return CannotRead(path);
    if (got == 0) data.resize(done);
    done += got;
  }
  return absl::OkStatus();
}

// Whether things are as a rename, a link or a removal that has failed would have left them.
bool WasDone(Request::Kind kind, const std::string& path, const std::string& to) {
  std::error_code error;
  if (kind == Request::LINK) return std::filesystem::equivalent(path, to, error);
  return !std::filesystem::exists(path, error) && !error &&
         (kind == Request::REMOVE || std::filesystem::exists(to, error));
}

}  // namespace

proto::FileReply FileServer::Handle(const Request& request, absl::FunctionRef<bool()> has_gone) {
  proto::FileReply reply;
  const absl::Status status = Serve(request, has_gone, reply);
  if (!status.ok()) {
    reply.Clear();
    reply.set_code(status.raw_code());
    reply.set_error(status.message());
  }
  return reply;
}

absl::Status FileServer::Serve(const Request& request, absl::FunctionRef<bool()> has_gone,
                               proto::FileReply& reply) {
  switch (request.kind()) {
    case Request::OPEN:
    case Request::READ:
    case Request::LIST:
    case Request::SYNC_DIRECTORY:
      return Look(request, reply);
    case Request::CREATE:
    case Request::RENAME:
    case Request::LINK:
    case Request::REMOVE:
    case Request::CREATE_DIRECTORY:
      return ChangeOnce(request, has_gone);
    case Request::WRITE:
      return uploads_.Write(request.file(), request.offset(), request.data());
    case Request::SYNC:
      return uploads_.Sync(request.file());
    case Request::CLOSE:
      uploads_.Close(request.file());
      return absl::OkStatus();
    case Request::LOCK:
      return Lock(request, reply);
    case Request::HOLD:
      return Hold(request, has_gone);
    case Request::UNLOCK: {
      const absl::MutexLock lock(&names_);
      leases_->Release(request.holder());
      return absl::OkStatus();
    }
    default:
      return absl::UnimplementedError("it does not know the request, and may be another release");
  }
}

absl::Status FileServer::Look(const Request& request, proto::FileReply& reply) {
  const absl::ReaderMutexLock lock(&names_);
  GRADWIRE_ASSIGN_OR_RETURN(const std::string path, folder_.Resolve(request.path()));
  if (request.kind() == Request::SYNC_DIRECTORY) return FileSystem::Posix().SyncDirectory(path);
  if (request.kind() != Request::LIST) return Read(request, path, reply);
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> names, FileSystem::Posix().List(path));
  reply.mutable_names()->Assign(names.begin(), names.end());
  return absl::OkStatus();
}

absl::Status FileServer::Lock(const Request& request, proto::FileReply& reply) {
  const absl::MutexLock lock(&names_);
  GRADWIRE_ASSIGN_OR_RETURN(const std::string path, folder_.ResolveEntry(request.path()));
  GRADWIRE_ASSIGN_OR_RETURN(const uint64_t other, leases_->Take(path, request.holder()));
  reply.set_other_lease(other);
  return absl::OkStatus();
}

absl::Status FileServer::Hold(const Request& request, absl::FunctionRef<bool()> has_gone) {
  // A renewal does not wait for the disk.
  if (leases_->Hold(request.holder(), has_gone)) return absl::OkStatus();
  {
    const absl::MutexLock lock(&names_);
    GRADWIRE_ASSIGN_OR_RETURN(const std::string path, folder_.ResolveEntry(request.path()));
    GRADWIRE_RETURN_IF_ERROR(leases_->Retake(path, request.holder()));
  }
  leases_->Hold(request.holder(), has_gone);
  return absl::OkStatus();
}

absl::Status FileServer::ChangeOnce(const Request& request, absl::FunctionRef<bool()> has_gone) {
  const absl::MutexLock lock(&names_);
  if (const auto found = results_.find(request.id()); found != results_.end()) return found->second;
  // It may have given up, and gone on to something that this would undo.
  if (has_gone()) return absl::CancelledError("the caller has gone");
  if (ids_.size() == kMostResults) {
    results_.erase(ids_.front());
    ids_.pop_front();
  }
  absl::Status status = Change(request);
  ids_.push_back(request.id());
  return results_[request.id()] = std::move(status);
}

absl::Status FileServer::Change(const Request& request) {
  for (const Request::Lock& each : request.locks()) {
    GRADWIRE_ASSIGN_OR_RETURN(const std::string path, folder_.ResolveEntry(each.path()));
    GRADWIRE_RETURN_IF_ERROR(leases_->Check(path, each.holder()));
  }
  FileSystem& files = FileSystem::Posix();
  const Request::Kind kind = request.kind();
  if (kind == Request::CREATE_DIRECTORY) {
    GRADWIRE_ASSIGN_OR_RETURN(const std::string path, folder_.Resolve(request.path()));
    return files.CreateDirectory(path);
  }
  GRADWIRE_ASSIGN_OR_RETURN(const std::string path, folder_.ResolveEntry(request.path()));
  if (kind == Request::CREATE) return uploads_.Create(request.id(), path);
  std::string to;
  absl::Status status;
  if (kind == Request::REMOVE) {
    uploads_.Abandon(path);
    status = files.Remove(path);
  } else {
    GRADWIRE_ASSIGN_OR_RETURN(to, folder_.ResolveEntry(request.to()));
    status = kind == Request::RENAME ? files.Rename(path, to) : files.Link(path, to);
  }
  return !status.ok() && request.repeated() && WasDone(kind, path, to) ? absl::OkStatus() : status;
}

}  // namespace gradwire
