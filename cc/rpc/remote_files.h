#ifndef GRADWIRE_CC_RPC_REMOTE_FILES_H_
#define GRADWIRE_CC_RPC_REMOTE_FILES_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "cc/base/file_system.h"
#include "cc/rpc/file_link.h"

namespace gradwire {

// Returns the files of the server at `address`, to which `connect` makes links. It keeps one only
// while a file is open or locked, and must outlive its locks.
//
// It rides out an outage of up to `timeout`, and then returns DeadlineExceeded. A restart of the
// server fails only the files that were being written. A lock guards the folder that it is in: if
// another process has taken it while this one was out of touch, no name there can be made, changed
// or removed through this any more. Lock may wait, as remote_lock.h says.
std::unique_ptr<FileSystem> RemoteFiles(std::function<FileLink()> connect, std::string address,
                                        absl::Duration timeout);

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_REMOTE_FILES_H_
