#ifndef GRADWIRE_CC_RPC_FEDERATED_DIAL_H_
#define GRADWIRE_CC_RPC_FEDERATED_DIAL_H_

#include <string>

#include "absl/status/statusor.h"
#include "cc/federated/federated_link.h"
#include "cc/rpc/security.h"

namespace gradwire {

// Returns a client's link to a federated server. It does not dial yet.
absl::StatusOr<FederatedLink> DialFederatedServer(const std::string& address,
                                                  const Security& security);

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_FEDERATED_DIAL_H_
