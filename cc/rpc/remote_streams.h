// The open files of a file server's caller. Each keeps one chunk in memory.

#ifndef GRADWIRE_CC_RPC_REMOTE_STREAMS_H_
#define GRADWIRE_CC_RPC_REMOTE_STREAMS_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cc/base/byte_stream.h"
#include "cc/base/file_system.h"
#include "cc/rpc/file_calls.h"
#include "proto/files.pb.h"

namespace gradwire {

// Makes a CREATE request. A write's failure may be reported only by a later one, or by Sync.
absl::StatusOr<std::unique_ptr<WritableFile>> CreateRemotely(std::shared_ptr<FileCalls> calls,
                                                             const proto::FileRequest& create);

// Reading returns NotFound once the file has been removed or replaced.
absl::StatusOr<std::unique_ptr<ByteSource>> OpenRemotely(std::shared_ptr<FileCalls> calls,
                                                         const std::string& path);

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_REMOTE_STREAMS_H_
