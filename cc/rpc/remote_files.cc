#include "cc/rpc/remote_files.h"

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/strings/match.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/env.h"
#include "cc/base/status_macros.h"
#include "cc/rpc/file_calls.h"
#include "cc/rpc/remote_lock.h"
#include "cc/rpc/remote_streams.h"
#include "proto/files.pb.h"

namespace gradwire {
namespace {

using Request = proto::FileRequest;

class RemoteFileSystem : public FileSystem {
 public:
  RemoteFileSystem(std::function<FileLink()> connect, std::string address, absl::Duration timeout)
      : connect_(std::move(connect)), address_(std::move(address)), timeout_(timeout) {}

  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    return CreateRemotely(Calls(), NewChange(Request::CREATE, path));
  }

  absl::StatusOr<std::unique_ptr<ByteSource>> Open(const std::string& path) override {
    return OpenRemotely(Calls(), path);
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    return Calls()->Ask(NewChange(Request::RENAME, from, to)).status();
  }

  absl::Status Link(const std::string& from, const std::string& to) override {
    return Calls()->Ask(NewChange(Request::LINK, from, to)).status();
  }

  absl::Status Remove(const std::string& path) override {
    return Calls()->Ask(NewChange(Request::REMOVE, path)).status();
  }

  absl::Status CreateDirectory(const std::string& path) override {
    return Calls()->Ask(NewChange(Request::CREATE_DIRECTORY, path)).status();
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& path) override {
    GRADWIRE_ASSIGN_OR_RETURN(const proto::FileReply reply,
                              Calls()->Ask(NewFileRequest(Request::LIST, path)));
    return std::vector<std::string>(reply.names().begin(), reply.names().end());
  }

  absl::Status SyncDirectory(const std::string& path) override {
    return Calls()->Ask(NewFileRequest(Request::SYNC_DIRECTORY, path)).status();
  }

  absl::StatusOr<std::unique_ptr<FileLock>> Lock(const std::string& path) override {
    const uint64_t holder = Env::System().Nonce();
    GRADWIRE_ASSIGN_OR_RETURN(auto held, LockRemotely(Calls(), connect_(), path, holder));
    return std::make_unique<ListedLock>(*this, path, holder, std::move(held));
  }

 private:
  // A lock that is among `locks_` for as long as it lives.
  class ListedLock : public FileLock {
   public:
    ListedLock(RemoteFileSystem& files, const std::string& path, uint64_t holder,
               std::unique_ptr<FileLock> held)
        : files_(files), holder_(holder), held_(std::move(held)) {
      const absl::MutexLock lock(&files_.mutex_);
      files_.locks_[holder] = path;
    }

    ~ListedLock() override {
      const absl::MutexLock lock(&files_.mutex_);
      files_.locks_.erase(holder_);
    }

    ListedLock(const ListedLock&) = delete;
    ListedLock& operator=(const ListedLock&) = delete;

   private:
    RemoteFileSystem& files_;
    const uint64_t holder_;
    const std::unique_ptr<FileLock> held_;
  };

  std::shared_ptr<FileCalls> Calls() {
    const absl::MutexLock lock(&mutex_);
    std::shared_ptr<FileCalls> calls = calls_.lock();
    if (!calls) calls_ = calls = std::make_shared<FileCalls>(connect_(), address_, timeout_);
    return calls;
  }

  Request NewChange(Request::Kind kind, const std::string& path, const std::string& to = "") {
    Request request = NewFileRequest(kind, path);
    request.set_to(to);
    const absl::MutexLock lock(&mutex_);
    for (const auto& [holder, locked] : locks_) {
      const std::string folder = locked.substr(0, locked.rfind('/') + 1);
      if (!absl::StartsWith(path, folder) && !absl::StartsWith(to, folder)) continue;
      Request::Lock& needed = *request.add_locks();
      needed.set_path(locked);
      needed.set_holder(holder);
    }
    return request;
  }

  const std::function<FileLink()> connect_;
  const std::string address_;
  const absl::Duration timeout_;

  absl::Mutex mutex_;
  std::weak_ptr<FileCalls> calls_ ABSL_GUARDED_BY(mutex_);
  // Their paths, by holder.
  std::map<uint64_t, std::string> locks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<FileSystem> RemoteFiles(std::function<FileLink()> connect, std::string address,
                                        absl::Duration timeout) {
  return std::make_unique<RemoteFileSystem>(std::move(connect), std::move(address), timeout);
}

}  // namespace gradwire
