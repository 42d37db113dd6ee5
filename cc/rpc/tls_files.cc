#include "cc/rpc/tls_files.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <cstddef>
#include <ctime>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/base/text.h"
#include "cc/privacy/openssl.h"
#include "cc/rpc/token_keys.h"

namespace gradwire {
namespace {

constexpr size_t kMostFileBytes = 4 << 20;

using Certificates = std::vector<Owned<X509, X509_free>>;

Owned<BIO, BIO_free> Open(const std::string& text) {
  ERR_clear_error();
  return Owned<BIO, BIO_free>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// OpenSSL's own would ask on the terminal, and wait.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

absl::StatusOr<Certificates> ParseCertificates(const std::string& path, const std::string& text) {
  const auto source = Open(text);
  Certificates all;
  while (X509* next = PEM_read_bio_X509_AUX(source.get(), nullptr, NoPassword, nullptr))
    all.emplace_back(next);
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return Invalid(path, " is cut short or damaged, in certificate ", all.size() + 1, " (",
                   TakeOpenSslError(), ")");
  }
  if (all.empty()) return Invalid(path, " holds no certificate in PEM format");
  return all;
}

std::string DateText(const ASN1_TIME* date) {
  std::tm parts{};
  ASN1_TIME_to_tm(date, &parts);
  const absl::TimeZone utc = absl::UTCTimeZone();
  return absl::FormatTime("%Y-%m-%d %H:%M UTC", absl::FromTM(parts, utc), utc);
}

absl::Status CheckDates(const std::string& path, const X509& certificate) {
  if (const ASN1_TIME* end = X509_get0_notAfter(&certificate); X509_cmp_current_time(end) < 0)
    return Invalid("the certificate in ", path, " expired on ", DateText(end), ". Renew it");
  if (const ASN1_TIME* start = X509_get0_notBefore(&certificate);
      X509_cmp_current_time(start) > 0) {
    return Invalid("the certificate in ", path, " is not valid until ", DateText(start),
                   ". Check this machine's clock");
  }
  return absl::OkStatus();
}

absl::Status Trust(const std::string& path, const std::string& text, SSL_CTX& context) {
  GRADWIRE_ASSIGN_OR_RETURN(const Certificates all, ParseCertificates(path, text));
  // A bundle may keep old certificates beside the one that is in use.
  absl::Status dates = CheckDates(path, *all[0]);
  for (const auto& each : all) {
    X509_STORE_add_cert(SSL_CTX_get_cert_store(&context), each.get());
    if (CheckDates(path, *each).ok()) dates = absl::OkStatus();
  }
  return dates;
}

absl::Status Identify(const Security& security, const TlsFiles& files, SSL_CTX& context) {
  const std::string& path = security.certificate_file;
  GRADWIRE_ASSIGN_OR_RETURN(const Certificates chain, ParseCertificates(path, files.certificate));
  GRADWIRE_RETURN_IF_ERROR(CheckDates(path, *chain[0]));
  if (!absl::StrContains(files.key, "PRIVATE KEY-----"))
    return Invalid(security.key_file, " holds no private key in PEM format");
  if (absl::StrContains(files.key, "ENCRYPTED"))
    return Invalid(security.key_file, " needs a password, and must not");
  const Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(Open(files.key).get(), nullptr, NoPassword, nullptr));
  if (!key) return Invalid(security.key_file, " is cut short or damaged");
  if (X509_check_private_key(chain[0].get(), key.get()) != 1)
    return Invalid("the key in ", security.key_file, " is not that of the first certificate in ",
                   path);
  bool usable = SSL_CTX_use_certificate(&context, chain[0].get()) == 1 &&
                SSL_CTX_use_PrivateKey(&context, key.get()) == 1;
  for (size_t i = 1; i < chain.size(); ++i)
    usable = usable && SSL_CTX_add1_chain_cert(&context, chain[i].get()) == 1;
  return usable ? absl::OkStatus() : Invalid("TLS cannot use ", path, ": ", TakeOpenSslError());
}

}  // namespace

absl::StatusOr<TlsFiles> TlsFiles::Read(const Security& security) {
  GRADWIRE_RETURN_IF_ERROR(CheckSecurity(security));
  TlsFiles files;
  if (!security.UsesTls()) return files;
  const absl::Cleanup forget_errors = [] { ERR_clear_error(); };
  if (security.DerivesKeys()) {
    GRADWIRE_ASSIGN_OR_RETURN(const TokenKeys keys, DeriveKeys(security.token));
    files = {keys.authority, keys.certificate, keys.key};
  }
  files.server_name = security.DerivesKeys() ? kDerivedName : security.server_name;
  files.context.reset(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  if (!files.context) return absl::InternalError(absl::StrCat("OpenSSL: ", TakeOpenSslError()));
  if (!security.authority_file.empty()) {
    GRADWIRE_ASSIGN_OR_RETURN(files.authority,
                              ReadTextFile(security.authority_file, kMostFileBytes));
  }
  if (security.DerivesKeys() || !security.authority_file.empty())
    GRADWIRE_RETURN_IF_ERROR(Trust(security.authority_file, files.authority, *files.context));
  if (!security.certificate_file.empty()) {
    GRADWIRE_ASSIGN_OR_RETURN(files.certificate,
                              ReadTextFile(security.certificate_file, kMostFileBytes));
    GRADWIRE_ASSIGN_OR_RETURN(files.key, ReadTextFile(security.key_file, kMostFileBytes));
    GRADWIRE_RETURN_IF_ERROR(Identify(security, files, *files.context));
  }
  return files;
}

}  // namespace gradwire
