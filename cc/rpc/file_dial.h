#ifndef GRADWIRE_CC_RPC_FILE_DIAL_H_
#define GRADWIRE_CC_RPC_FILE_DIAL_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cc/base/file_system.h"
#include "cc/client/cluster.h"
#include "cc/rpc/security.h"

namespace gradwire {

// Returns the files of the `gradwire serve --folder` at HOST:PORT. It does not connect yet, and
// waits out an outage of up to `timeout`. The result must outlive its locks.
absl::StatusOr<std::unique_ptr<FileSystem>> DialFileServer(const std::string& address,
                                                           const Security& security,
                                                           absl::Duration timeout);

// Has the cluster keep its checkpoints there. Each run's files last as long as the process, since a
// table may read its rows after its run has closed. They keep no connection while they are idle.
void UseFileServer(Cluster& cluster, std::string address, Security security);

// Returns the files in which a cluster keeps its checkpoints: its file server's, or this machine's.
// They last as long as the process.
absl::StatusOr<FileSystem*> CheckpointFiles(const Cluster& cluster);

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_FILE_DIAL_H_
