#include "cc/rpc/security.h"

#include <openssl/crypto.h>

#include <cerrno>
#include <cstddef>
#include <fstream>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"

namespace gradwire {
namespace {

constexpr size_t kMostFileBytes = 4 << 20;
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

absl::StatusOr<std::string> ReadSecretFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMostFileBytes + 1, '\0');
  if (!file.is_open() || file.read(text.data(), static_cast<std::streamsize>(text.size())).bad())
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", path));
  if (!file.eof()) return Invalid(path, " is larger than ", kMostFileBytes, " bytes");
  return text.substr(0, file.gcount());
}

bool IsSameSecret(absl::string_view given, absl::string_view secret) {
  return given.size() == secret.size() &&
         CRYPTO_memcmp(given.data(), secret.data(), secret.size()) == 0;
}

}  // namespace gradwire
