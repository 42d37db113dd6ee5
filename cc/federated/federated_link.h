#ifndef GRADWIRE_CC_FEDERATED_FEDERATED_LINK_H_
#define GRADWIRE_CC_FEDERATED_FEDERATED_LINK_H_

#include <functional>

#include "absl/status/statusor.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// Does what FederatedServer::Handle does. Unavailable means that it may be repeated.
using FederatedLink =
    std::function<absl::StatusOr<proto::ClientReply>(const proto::ClientRequest&)>;

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_FEDERATED_LINK_H_
