#include "cc/rpc/file_dial.h"

#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/rpc/address.h"
#include "cc/rpc/grpc_link.h"
#include "cc/rpc/remote_files.h"

namespace gradwire {
namespace {

FileSystem* KeepForever(std::unique_ptr<FileSystem> files) {
  static absl::NoDestructor<absl::Mutex> mutex;
  static absl::NoDestructor<std::vector<std::unique_ptr<FileSystem>>> kept;
  const absl::MutexLock lock(mutex.get());
  return kept->emplace_back(std::move(files)).get();
}

}  // namespace

absl::StatusOr<std::unique_ptr<FileSystem>> DialFileServer(const std::string& address,
                                                           const Security& security,
                                                           absl::Duration timeout) {
  const absl::StatusOr<Address> parsed = Address::Parse(address);
  GRADWIRE_RETURN_IF_ERROR(Annotate("the file server", parsed.status()));
  if (parsed->port == 0) return Invalid("the file server ", address, " needs a port above 0");
  if (timeout <= absl::ZeroDuration()) return Invalid("the timeout must be above 0");
  GRADWIRE_ASSIGN_OR_RETURN(const Dialer dialer, Dialer::Create(security, timeout, timeout));
  return RemoteFiles([dialer, address] { return dialer.ConnectFiles(address); }, address, timeout);
}

void UseFileServer(Cluster& cluster, std::string address, Security security) {
  cluster.files = [address = std::move(address), security = std::move(security)](
                      const Cluster& self) -> absl::StatusOr<FileSystem*> {
    GRADWIRE_ASSIGN_OR_RETURN(auto files, DialFileServer(address, security, self.timeout));
    return KeepForever(std::move(files));
  };
}

absl::StatusOr<FileSystem*> CheckpointFiles(const Cluster& cluster) {
  return cluster.files ? cluster.files(cluster) : &FileSystem::Posix();
}

}  // namespace gradwire
