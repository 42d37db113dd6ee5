#ifndef GRADWIRE_CC_PRIVACY_OPENSSL_H_
#define GRADWIRE_CC_PRIVACY_OPENSSL_H_

#include <openssl/err.h>

#include <memory>
#include <stdexcept>
#include <string>

#include "absl/strings/string_view.h"

namespace gradwire {

template <auto kFree>
struct FreeWith {
  template <class T>
  void operator()(T* object) const {
    kFree(object);
  }
};

// Owns one of OpenSSL's objects, as in Owned<X509, X509_free>.
template <class T, auto kFree>
using Owned = std::unique_ptr<T, FreeWith<kFree>>;

// Returns the reason for this thread's first error in OpenSSL, and forgets them all. gRPC would
// otherwise take them for its own.
inline std::string TakeOpenSslError() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason == nullptr ? "OpenSSL gives no reason" : reason;
}

// For calls that fail only if memory runs out, or OpenSSL is broken.
inline void RequireOpenSsl(bool succeeded) {
  if (!succeeded) throw std::runtime_error("OpenSSL: " + TakeOpenSslError());
}

inline const unsigned char* BytesOf(absl::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

inline unsigned char* RoomIn(std::string& text) {
  return reinterpret_cast<unsigned char*>(text.data());
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_PRIVACY_OPENSSL_H_
