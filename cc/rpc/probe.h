#ifndef GRADWIRE_CC_RPC_PROBE_H_
#define GRADWIRE_CC_RPC_PROBE_H_

#include <optional>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cc/rpc/address.h"
#include "cc/rpc/proxy.h"
#include "cc/rpc/security.h"
#include "cc/rpc/tls_files.h"

namespace gradwire {

// One way to a server.
struct Route {
  // As the user wrote it.
  Address server;
  std::optional<Proxy> proxy;
  // An IP address of the proxy or, with none, of the server.
  Address first_hop;
};

// Finds out why no connection could be made, by making one of its own. gRPC reports every such
// failure as UNAVAILABLE. Returns Unavailable if waiting may mend it, which is Refused if the port
// is closed, Unauthenticated if it cannot, and OK if it sees no cause. It sends no token.
absl::Status Probe(const Route& route, const Security& security, const TlsFiles& files,
                   absl::Time deadline);

// What is said of a server that does not answer.
absl::Status NoAnswer();

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_PROBE_H_
