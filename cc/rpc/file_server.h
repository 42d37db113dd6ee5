#ifndef GRADWIRE_CC_RPC_FILE_SERVER_H_
#define GRADWIRE_CC_RPC_FILE_SERVER_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/env.h"
#include "cc/rpc/file_leases.h"
#include "cc/rpc/file_uploads.h"
#include "cc/rpc/served_folder.h"
#include "proto/files.pb.h"

namespace gradwire {

// Serves the requests of files.proto from one folder. Safe for concurrent use.
class FileServer {
 public:
  explicit FileServer(ServedFolder folder, Env& env = Env::System())
      : folder_(std::move(folder)), leases_(std::make_shared<FileLeases>(env)), uploads_(env) {}

  // `has_gone` says whether the caller has stopped waiting for the reply.
  proto::FileReply Handle(const proto::FileRequest& request, absl::FunctionRef<bool()> has_gone);

  // Whether any caller holds a lock, as each worker does while its run is open.
  bool IsInUse() const { return !leases_->IsEmpty(); }

 private:
  absl::Status Serve(const proto::FileRequest& request, absl::FunctionRef<bool()> has_gone,
                     proto::FileReply& reply);
  absl::Status Look(const proto::FileRequest& request, proto::FileReply& reply);
  absl::Status Lock(const proto::FileRequest& request, proto::FileReply& reply);
  absl::Status Hold(const proto::FileRequest& request, absl::FunctionRef<bool()> has_gone);
  absl::Status ChangeOnce(const proto::FileRequest& request, absl::FunctionRef<bool()> has_gone);
  absl::Status Change(const proto::FileRequest& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(names_);

  const ServedFolder folder_;
  const std::shared_ptr<FileLeases> leases_;
  FileUploads uploads_;

  // Held from when a path is resolved until it has been used, and exclusively to change a name or
  // to take a lock. So no caller can move a link under another, or change what it has just lost.
  absl::Mutex names_;
  // The results of the latest changes, and their ids in order.
  absl::flat_hash_map<uint64_t, absl::Status> results_ ABSL_GUARDED_BY(names_);
  std::deque<uint64_t> ids_ ABSL_GUARDED_BY(names_);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_FILE_SERVER_H_
