#ifndef GRADWIRE_CC_BASE_LOCK_FILE_H_
#define GRADWIRE_CC_BASE_LOCK_FILE_H_

#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace gradwire {

// NFS 4 keeps the locks of a machine that has died until its lease ends, by default after 90 s.
inline constexpr absl::Duration kLongestLease = absl::Minutes(2);

// Locks the file at `path`, which is open as `descriptor`, and writes this machine's name in it.
// A holder on this machine is alive, and that is Unavailable at once. One on another machine, or
// from before a reboot, may be dead. That is Unavailable only if the lock outlasts the `lease`,
// and standard error says that it is being waited for.
absl::Status LockFile(int descriptor, const std::string& path,
                      absl::Duration lease = kLongestLease);

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_LOCK_FILE_H_
