#include "cc/rpc/remote_streams.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/rpc/file_link.h"

namespace gradwire {
namespace {

using Request = proto::FileRequest;

class RemoteSink : public WritableFile {
 public:
  RemoteSink(std::shared_ptr<FileCalls> calls, const Request& create)
      : calls_(std::move(calls)), path_(create.path()), id_(create.id()) {}

  ~RemoteSink() override {
    CatchAsStatus([this] {
      absl::Status status = Flush();
      calls_->Tell(NewRequest(Request::CLOSE));
      return status;
    }).IgnoreError();
  }

  RemoteSink(const RemoteSink&) = delete;
  RemoteSink& operator=(const RemoteSink&) = delete;

  absl::Status Append(absl::string_view bytes) override {
    while (status_.ok() && !bytes.empty()) {
      const absl::string_view part = bytes.substr(0, kFileChunkBytes - chunk_.size());
      chunk_.append(part);
      bytes.remove_prefix(part.size());
      if (chunk_.size() == kFileChunkBytes) GRADWIRE_RETURN_IF_ERROR(Flush());
    }
    return status_;
  }

  absl::Status Sync() override {
    GRADWIRE_RETURN_IF_ERROR(Flush());
    return status_ = calls_->Ask(NewRequest(Request::SYNC)).status();
  }

 private:
  Request NewRequest(Request::Kind kind) const {
    Request request = NewFileRequest(kind, path_);
    request.set_file(id_);
    return request;
  }

  absl::Status Flush() {
    if (!status_.ok() || chunk_.empty()) return status_;
    Request request = NewRequest(Request::WRITE);
    request.set_offset(sent_);
    sent_ += chunk_.size();
    request.set_data(std::exchange(chunk_, {}));
    return status_ = calls_->Ask(std::move(request)).status();
  }

  const std::shared_ptr<FileCalls> calls_;
  const std::string path_;
  const uint64_t id_;
  uint64_t sent_ = 0;
  std::string chunk_;
  // A file that has lost a chunk must never be reported as synced.
  absl::Status status_;
};

class RemoteSource : public ByteSource {
 public:
  RemoteSource(std::shared_ptr<FileCalls> calls, std::string path, const proto::FileReply& opened)
      : calls_(std::move(calls)),
        path_(std::move(path)),
        version_(opened.version()),
        size_(opened.size()) {}

  absl::StatusOr<size_t> Read(char* buffer, size_t size) override {
    size_t total = 0;
    while (total < size && position_ < size_) {
      if (unread_.empty()) GRADWIRE_RETURN_IF_ERROR(Fetch());
      if (unread_.empty()) break;
      const size_t copied = unread_.copy(buffer + total, size - total);
      unread_.remove_prefix(copied);
      position_ += copied;
      total += copied;
    }
    return total;
  }

  std::optional<uint64_t> Remaining() const override { return size_ - std::min(size_, position_); }

 private:
  absl::Status Fetch() {
    Request request = NewFileRequest(Request::READ, path_);
    request.set_version(version_);
    request.set_offset(position_);
    request.set_size(kFileChunkBytes);
    GRADWIRE_ASSIGN_OR_RETURN(chunk_, calls_->Ask(std::move(request)));
    unread_ = chunk_.data();
    return absl::OkStatus();
  }

  const std::shared_ptr<FileCalls> calls_;
  const std::string path_;
  const std::string version_;
  const uint64_t size_;
  uint64_t position_ = 0;
  proto::FileReply chunk_;
  absl::string_view unread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WritableFile>> CreateRemotely(std::shared_ptr<FileCalls> calls,
                                                             const Request& create) {
  GRADWIRE_RETURN_IF_ERROR(calls->Ask(create).status());
  return std::make_unique<RemoteSink>(std::move(calls), create);
}

absl::StatusOr<std::unique_ptr<ByteSource>> OpenRemotely(std::shared_ptr<FileCalls> calls,
                                                         const std::string& path) {
  GRADWIRE_ASSIGN_OR_RETURN(const proto::FileReply opened,
                            calls->Ask(NewFileRequest(Request::OPEN, path)));
  return std::make_unique<RemoteSource>(std::move(calls), path, opened);
}

}  // namespace gradwire
