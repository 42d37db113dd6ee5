#include "cc/rpc/security.h"

#include <cerrno>
#include <cstddef>
#include <fstream>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

constexpr size_t kMostFileBytes = 4 << 20;
constexpr size_t kMostTokenBytes = 1024;

absl::StatusOr<std::string> ReadPem(const std::string& path, absl::string_view kind) {
  if (path.empty()) return "";
  GRADWIRE_ASSIGN_OR_RETURN(std::string text, ReadSecretFile(path));
  if (!absl::StrContains(text, absl::StrCat(kind, "-----")))
    return Invalid(path, " holds no ", absl::AsciiStrToLower(kind), " in PEM format");
  return text;
}

}  // namespace

absl::StatusOr<TlsFiles> TlsFiles::Read(const Security& security) {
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
  TlsFiles files;
  GRADWIRE_ASSIGN_OR_RETURN(files.authority, ReadPem(security.authority_file, "CERTIFICATE"));
  GRADWIRE_ASSIGN_OR_RETURN(files.certificate, ReadPem(security.certificate_file, "CERTIFICATE"));
  GRADWIRE_ASSIGN_OR_RETURN(files.key, ReadPem(security.key_file, "PRIVATE KEY"));
  // OpenSSL would ask for the password on the terminal, and wait.
  if (absl::StrContains(files.key, "ENCRYPTED"))
    return Invalid(security.key_file, " needs a password, and must not");
  return files;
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
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size() && !secret.empty(); ++i)
    difference = difference | static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

}  // namespace gradwire
