#ifndef GRADWIRE_CC_RPC_TLS_FILES_H_
#define GRADWIRE_CC_RPC_TLS_FILES_H_

#include <openssl/types.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cc/rpc/security.h"

namespace gradwire {

// The contents of one process's TLS files, each empty if it was not named; or the like, made from
// its token.
struct TlsFiles {
  // Does CheckSecurity, and refuses by its path a file that no peer could accept: one that is cut
  // short, a certificate outside its dates, or a key that is not the certificate's.
  static absl::StatusOr<TlsFiles> Read(const Security& security);

  std::string authority;
  std::string certificate;
  std::string key;
  // All three, as a caller would use them. Null without TLS.
  std::shared_ptr<SSL_CTX> context;
  // The name that servers' certificates must have, if it is not each one's host.
  std::string server_name;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_TLS_FILES_H_
