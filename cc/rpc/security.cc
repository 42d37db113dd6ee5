#include "cc/rpc/security.h"

#include <openssl/crypto.h>

#include <cstddef>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "cc/base/errors.h"

namespace gradwire {
namespace {

constexpr size_t kMostTokenBytes = 1024;

}  // namespace

absl::Status CheckSecurity(const Security& security) {
  if (security.token.size() > kMostTokenBytes ||
      !absl::c_all_of(security.token, absl::ascii_isgraph)) {
    return Invalid("the token must be at most ", kMostTokenBytes,
                   " printable ASCII characters, with no spaces");
  }
  if (security.certificate_file.empty() != security.key_file.empty())
    return Invalid("a certificate and its private key must be given together");
  if (security.mutual && (security.authority_file.empty() || security.key_file.empty())) {
    return Invalid("mutual TLS needs a certificate, its key, and the certificates to trust");
  }
  return absl::OkStatus();
}

bool IsSameSecret(absl::string_view given, absl::string_view secret) {
  return given.size() == secret.size() &&
         CRYPTO_memcmp(given.data(), secret.data(), secret.size()) == 0;
}

}  // namespace gradwire
