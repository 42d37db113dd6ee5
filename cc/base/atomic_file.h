#ifndef GRADWIRE_CC_BASE_ATOMIC_FILE_H_
#define GRADWIRE_CC_BASE_ATOMIC_FILE_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cc/base/file_system.h"

namespace gradwire {

// Durably replaces the file at `path` with what `write` writes. After a failure
// or a crash the path holds the old file or the new, and never part of one. A
// symbolic link is followed, and a pipe or a device is simply written to.
absl::Status WriteAtomically(FileSystem& files, const std::string& path,
                             absl::FunctionRef<absl::Status(ByteSink& sink)> write);

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_ATOMIC_FILE_H_
