#ifndef GRADWIRE_CC_RPC_TOKEN_KEYS_H_
#define GRADWIRE_CC_RPC_TOKEN_KEYS_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

// TLS from a token alone. scrypt stretches a job's token into the servers' Ed25519 key, so whoever
// has the token can both serve and check a server, and each guess at it is slow. A federated
// client's token holds the public half of that key and a secret for that client alone.
namespace gradwire {

// The name in every certificate that is made here.
inline constexpr const char* kDerivedName = "gradwire";

// Whether it has the form of those that ClientToken returns.
bool IsClientToken(absl::string_view token);

// In PEM format.
struct TokenKeys {
  std::string authority;
  // What a server presents. A client's token gives neither.
  std::string certificate;
  std::string key;
};

// The first call for a job's token takes about 0.2 s and 32 MiB.
absl::StatusOr<TokenKeys> DeriveKeys(absl::string_view token);

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_TOKEN_KEYS_H_
