#ifndef GRADWIRE_CC_RPC_ETCD_STORE_H_
#define GRADWIRE_CC_RPC_ETCD_STORE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cc/client/view_store.h"

namespace gradwire {

// Whether Cluster::store names etcd, and not a witness.
bool IsEtcd(const std::string& store);

// Returns the HOST:PORT of a witness, or of the first member of etcd.
std::string FirstAddressOf(const std::string& store);

// Takes etcd://HOST:PORT,HOST:PORT. Each try goes to the member that last answered, or else to the
// next. TLS comes from etcdctl's own variables ETCDCTL_CACERT, ETCDCTL_CERT and ETCDCTL_KEY, and
// the job's token is never sent. It does not wait for etcd.
absl::StatusOr<std::unique_ptr<ViewStore>> ConnectEtcd(const std::string& store,
                                                       absl::Duration timeout);

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_ETCD_STORE_H_
