#ifndef GRADWIRE_CC_RPC_CLIENT_TOKEN_H_
#define GRADWIRE_CC_RPC_CLIENT_TOKEN_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace gradwire {

// Returns the token with which one federated client, and no other, calls a server that has
// `token`. It also lets the client recognize that server, and not pose as it. Throws if `token` is
// itself a client's.
std::string ClientToken(absl::string_view token, int64_t client);

// The common name that the client's certificate needs.
inline std::string ClientName(int64_t client) { return "client-" + std::to_string(client); }

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_CLIENT_TOKEN_H_
