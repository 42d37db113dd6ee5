#ifndef GRADWIRE_CC_RPC_FILE_CALLS_H_
#define GRADWIRE_CC_RPC_FILE_CALLS_H_

#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/rpc/file_link.h"
#include "proto/files.pb.h"

namespace gradwire {

// Returns a request that has an id of its own.
proto::FileRequest NewFileRequest(proto::FileRequest::Kind kind, const std::string& path);

// Brings requests to one file server, and repeats those that may not have arrived.
// Safe for concurrent use.
class FileCalls {
 public:
  FileCalls(FileLink link, std::string address, absl::Duration timeout)
      : link_(std::move(link)), address_(std::move(address)), timeout_(timeout) {}

  // Returns a reply that has no error, or an error that names the server and the path. A try may
  // take the timeout, or ten times that for a sync. Once tries have failed for the timeout, it
  // returns DeadlineExceeded. Unavailable is only for a lock that is taken.
  absl::StatusOr<proto::FileReply> Ask(proto::FileRequest request);

  // Makes one short try, at something that the server would in the end do by itself.
  void Tell(const proto::FileRequest& request);

  // Returns `status` with the server and the path before it.
  absl::Status About(const std::string& path, const absl::Status& status) const;

 private:
  absl::StatusOr<proto::FileReply> Deliver(proto::FileRequest& request);

  const FileLink link_;
  const std::string address_;
  const absl::Duration timeout_;

  absl::Mutex mutex_;
  // Until then a request gets one try, so that the cleaning up after a failure does not wait out
  // the same outage again.
  absl::Time impatient_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_FILE_CALLS_H_
