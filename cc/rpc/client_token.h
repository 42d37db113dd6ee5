#ifndef GRADWIRE_CC_RPC_CLIENT_TOKEN_H_
#define GRADWIRE_CC_RPC_CLIENT_TOKEN_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace gradwire {

// Returns the token with which one federated client, and no other, calls a server that has
// `token`: the HMAC-SHA256 of "client-ID", in hexadecimal.
std::string ClientToken(absl::string_view token, int64_t client);

// That text, which is also the common name that the client's certificate needs.
inline std::string ClientName(int64_t client) { return "client-" + std::to_string(client); }

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_CLIENT_TOKEN_H_
