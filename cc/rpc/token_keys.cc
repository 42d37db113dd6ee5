#include "cc/rpc/token_keys.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <utility>

#include "absl/base/const_init.h"
#include "absl/base/no_destructor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/errors.h"
#include "cc/privacy/ciphers.h"
#include "cc/privacy/openssl.h"
#include "cc/rpc/client_token.h"
#include "cc/rpc/security.h"

namespace gradwire {
namespace {

using Key = Owned<EVP_PKEY, EVP_PKEY_free>;

constexpr absl::string_view kClientPrefix = "gwclient1.";
constexpr absl::string_view kSalt = "gradwire token 1";
constexpr const char* kAuthorityName = "gradwire token";
constexpr size_t kKeyBytes = 32;

// OpenSSL would free its tables at exit, while threads that are joining or sending still use them.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a function of C does not throw.
[[maybe_unused]] const int never_cleans_up = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

// A process has one token, and a federated server needs the result for every call.
std::string Stretch(absl::string_view token) {
  static absl::Mutex mutex(absl::kConstInit);
  static absl::NoDestructor<std::pair<std::string, std::string>> last ABSL_GUARDED_BY(mutex);
  const absl::MutexLock lock(&mutex);
  if (last->second.empty() || !IsSameSecret(token, last->first)) {
    std::string stretched(kKeyBytes, '\0');
    RequireOpenSsl(EVP_PBE_scrypt(token.data(), token.size(), BytesOf(kSalt), kSalt.size(),
                                  /*N=*/1 << 15,
                                  /*r=*/8, /*p=*/3, /*maxmem=*/64 << 20, RoomIn(stretched),
                                  stretched.size()) == 1);
    *last = {std::string(token), std::move(stretched)};
  }
  return last->second;
}

std::string Derive(absl::string_view token, absl::string_view purpose) {
  return KeyFor(Stretch(token), purpose);
}

Key PrivateKey(absl::string_view seed) {
  Key key(EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, BytesOf(seed), seed.size()));
  RequireOpenSsl(key != nullptr);
  return key;
}

Key ServerKey(absl::string_view token) { return PrivateKey(Derive(token, "server")); }

template <class Write>
std::string Pem(Write write) {
  const Owned<BIO, BIO_free> sink(BIO_new(BIO_s_mem()));
  RequireOpenSsl(sink && write(sink.get()) == 1);
  std::string text(BIO_ctrl_pending(sink.get()), '\0');
  BIO_read(sink.get(), text.data(), static_cast<int>(text.size()));
  return text;
}

// It is always valid, so no clock can be wrong.
std::string Certificate(const char* subject, EVP_PKEY& key, int extension, const std::string& value,
                        EVP_PKEY& signer) {
  const Owned<X509, X509_free> made(X509_new());
  RequireOpenSsl(made != nullptr);
  const auto name = [](X509_NAME* field, const char* text) {
    return X509_NAME_add_entry_by_txt(field, "CN", MBSTRING_ASC, BytesOf(text), -1, -1, 0) == 1;
  };
  const Owned<X509_EXTENSION, X509_EXTENSION_free> added(
      X509V3_EXT_conf_nid(nullptr, nullptr, extension, value.c_str()));
  RequireOpenSsl(
      added && X509_set_version(made.get(), X509_VERSION_3) == 1 &&
      ASN1_INTEGER_set(X509_get_serialNumber(made.get()), extension) == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notBefore(made.get()), "19700101000000Z") == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notAfter(made.get()), "99991231235959Z") == 1 &&
      name(X509_get_subject_name(made.get()), subject) &&
      name(X509_get_issuer_name(made.get()), kAuthorityName) &&
      X509_set_pubkey(made.get(), &key) == 1 && X509_add_ext(made.get(), added.get(), -1) == 1 &&
      X509_sign(made.get(), &signer, nullptr) > 0);
  return Pem([&](BIO* sink) { return PEM_write_bio_X509(sink, made.get()); });
}

// Only its key counts. Nobody checks the signature of a certificate that is trusted outright, so a
// client can make this one with no secret.
std::string Authority(EVP_PKEY& key) {
  return Certificate(kAuthorityName, key, NID_basic_constraints, "critical,CA:TRUE",
                     *PrivateKey(std::string(kKeyBytes, '\0')));
}

absl::StatusOr<TokenKeys> ForClient(absl::string_view token) {
  std::string both;
  if (!absl::WebSafeBase64Unescape(absl::StripPrefix(token, kClientPrefix), &both) ||
      both.size() != 2 * kKeyBytes)
    return Invalid("this federated client's token is cut short or damaged. Copy it again");
  const Key key(EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, BytesOf(both), kKeyBytes));
  RequireOpenSsl(key != nullptr);
  return TokenKeys{Authority(*key)};
}

}  // namespace

bool IsClientToken(absl::string_view token) { return absl::StartsWith(token, kClientPrefix); }

absl::StatusOr<TokenKeys> DeriveKeys(absl::string_view token) {
  return CatchAsStatus([&]() -> absl::StatusOr<TokenKeys> {
    if (IsClientToken(token)) return ForClient(token);
    const Key key = ServerKey(token);
    return TokenKeys{Authority(*key),
                     Certificate(kDerivedName, *key, NID_subject_alt_name,
                                 absl::StrCat("DNS:", kDerivedName), *key),
                     Pem([&](BIO* sink) {
                       return PEM_write_bio_PrivateKey(sink, key.get(), nullptr, nullptr, 0,
                                                       nullptr, nullptr);
                     })};
  });
}

std::string ClientToken(absl::string_view token, int64_t client) {
  if (IsClientToken(token))
    throw std::invalid_argument("clients' tokens are made from the server's, not from a client's");
  std::string pin(kKeyBytes, '\0');
  size_t size = pin.size();
  RequireOpenSsl(EVP_PKEY_get_raw_public_key(ServerKey(token).get(), RoomIn(pin), &size) == 1);
  return absl::StrCat(kClientPrefix,
                      absl::WebSafeBase64Escape(pin + Derive(token, ClientName(client))));
}

}  // namespace gradwire
