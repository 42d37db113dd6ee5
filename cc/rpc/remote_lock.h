#ifndef GRADWIRE_CC_RPC_REMOTE_LOCK_H_
#define GRADWIRE_CC_RPC_REMOTE_LOCK_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cc/base/file_system.h"
#include "cc/rpc/file_calls.h"
#include "cc/rpc/file_link.h"

namespace gradwire {

// Takes a file server's lock for `holder`, and keeps it from a thread of its own, across outages
// and restarts. That thread uses `own_link`, so that it never queues behind a file's bytes.
//
// Returns Unavailable once another holder has shown that it is alive, which takes about kHoldTime.
// The lease of one that is silent is waited out.
absl::StatusOr<std::unique_ptr<FileLock>> LockRemotely(std::shared_ptr<FileCalls> calls,
                                                       FileLink own_link, const std::string& path,
                                                       uint64_t holder);

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_REMOTE_LOCK_H_
