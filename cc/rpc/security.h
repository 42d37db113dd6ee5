#ifndef GRADWIRE_CC_RPC_SECURITY_H_
#define GRADWIRE_CC_RPC_SECURITY_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace gradwire {

// Who may call a server, and how traffic is protected. Files are PEM.
struct Security {
  // Any setting of TLS counts, so that none can be given and leave the traffic in the clear.
  bool UsesCertificates() const {
    return !authority_file.empty() || !certificate_file.empty() || !key_file.empty() ||
           !server_name.empty() || mutual;
  }

  // Whether the keys of TLS come from the token.
  bool DerivesKeys() const { return !token.empty() && !UsesCertificates() && !insecure; }

  bool UsesTls() const { return UsesCertificates() || DerivesKeys(); }

  // A secret of printable ASCII that every call must carry. It turns TLS on by itself.
  std::string token;
  // The certificates to trust.
  std::string authority_file;
  // This process's own chain and private key, which a server needs under TLS.
  std::string certificate_file;
  std::string key_file;
  // The name that servers' certificates must have, in place of each one's host.
  std::string server_name;
  // A server accepts only callers that have a trusted certificate.
  bool mutual = false;
  // A token alone gives no TLS, so anyone who can read the traffic can read it and the model. And a
  // server may listen beyond loopback with neither a token nor `mutual`.
  bool insecure = false;
};

// Checks that the settings go together. It reads no file, and no error shows a secret.
absl::Status CheckSecurity(const Security& security);

// Compares in a time that does not depend on where the two differ.
bool IsSameSecret(absl::string_view given, absl::string_view secret);

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_SECURITY_H_
