#ifndef GRADWIRE_CC_RPC_PROXY_H_
#define GRADWIRE_CC_RPC_PROXY_H_

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cc/rpc/address.h"

namespace gradwire {

// An HTTP proxy, which opens a tunnel on CONNECT.
struct Proxy {
  // Returns the proxy that the variables give for `server`, if any. The first of grpc_proxy,
  // https_proxy and http_proxy that is set counts, in lower or else upper case. Loopback and what
  // no_proxy lists have none. `variable` returns "" for one that is not set. An error names the
  // variable and does not show its value.
  static absl::StatusOr<std::optional<Proxy>> For(
      const Address& server, absl::FunctionRef<std::string(const char* name)> variable);

  Address address;
  // The line "Proxy-Authorization: ...", with no ending, if the proxy's URL has a user.
  std::string authorization;
  // The variable that gave it.
  std::string source;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_PROXY_H_
