#ifndef GRADWIRE_CC_RPC_FILE_LINK_H_
#define GRADWIRE_CC_RPC_FILE_LINK_H_

#include <cstddef>
#include <functional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/files.pb.h"

namespace gradwire {

// Makes one try at having a FileServer serve a request, and waits for `longest` at most. The result
// is Unavailable if the request may not have arrived. Safe for concurrent use.
using FileLink = std::function<absl::StatusOr<proto::FileReply>(const proto::FileRequest& request,
                                                                absl::Duration longest)>;

// The most of a file that travels in one message.
inline constexpr size_t kFileChunkBytes = 4 << 20;

// How long a server keeps a call that holds a lock, and the lock of a holder that makes no more.
inline constexpr absl::Duration kHoldTime = absl::Seconds(1);
inline constexpr absl::Duration kLeaseTime = absl::Seconds(10);

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_FILE_LINK_H_
