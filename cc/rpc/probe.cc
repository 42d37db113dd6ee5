#include "cc/rpc/probe.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "cc/base/status_macros.h"
#include "cc/client/link.h"
#include "cc/privacy/openssl.h"
#include "cc/rpc/tcp_stream.h"

namespace gradwire {
namespace {

// How HTTP/2 begins. A server answers it with a frame.
constexpr absl::string_view kPreface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
constexpr size_t kMostProxyReplyBytes = 64 << 10;

template <class... Parts>
absl::Status TlsFailed(const Parts&... parts) {
  return absl::UnauthenticatedError(absl::StrCat("TLS failed: ", parts...));
}

// Whether the bytes begin with a record of a handshake, or with an alert.
bool IsTls(absl::string_view bytes) {
  return !bytes.empty() && (bytes[0] == SSL3_RT_HANDSHAKE || bytes[0] == SSL3_RT_ALERT);
}

// Returns what the server has sent through the tunnel already.
absl::StatusOr<std::string> OpenTunnel(const Address& server, const Proxy& proxy,
                                       TcpStream& stream) {
  stream.Send(absl::StrCat("CONNECT ", server.ToString(), " HTTP/1.0\r\nHost: ", server.ToString(),
                           "\r\n", proxy.authorization, proxy.authorization.empty() ? "" : "\r\n",
                           "\r\n"));
  std::string reply;
  while (!absl::StrContains(reply, "\r\n\r\n") && reply.size() < kMostProxyReplyBytes) {
    GRADWIRE_ASSIGN_OR_RETURN(const std::string more, stream.Receive());
    if (more.empty()) break;
    reply += more;
  }
  const std::vector<absl::string_view> words = absl::StrSplit(reply, absl::ByAnyChar(" \r"));
  const size_t end = reply.find("\r\n\r\n");
  int code = 0;
  if (end == std::string::npos || !absl::SimpleAtoi(words[1], &code))
    return absl::UnavailableError("the proxy does not answer in HTTP");
  if (code / 100 == 2) return reply.substr(end + 4);
  const std::string answer = absl::StrCat("the proxy answers with the status ", code);
  if (code == 407) return absl::UnauthenticatedError(answer + ". Check the user and the password");
  if (code == 403 || code == 405)
    return absl::UnauthenticatedError(answer +
                                      ". It may allow only some hosts, or only the port 443");
  return absl::UnavailableError(answer + ". The server may be down, or the address wrong");
}

// One connection to the server, on which TLS may be spoken.
class Visit {
 public:
  explicit Visit(absl::Time deadline) : stream_(deadline) {}

  absl::Status Connect(const Route& route) {
    GRADWIRE_RETURN_IF_ERROR(stream_.Connect(route.first_hop));
    if (route.proxy) {
      GRADWIRE_ASSIGN_OR_RETURN(received_, OpenTunnel(route.server, *route.proxy, stream_));
    }
    return absl::OkStatus();
  }

  // All that the server has sent.
  const std::string& received() const { return received_; }

  absl::Status GreetInTheClear() {
    stream_.Send(kPreface);
    return received_.empty() ? Receive().status() : absl::OkStatus();
  }

  // Returns whether the handshake succeeded, and the server then went on to speak.
  absl::StatusOr<bool> GreetInTls(SSL& tls) {
    constexpr std::array<unsigned char, 3> kHttp2 = {2, 'h', '2'};
    SSL_set_alpn_protos(&tls, kHttp2.data(), kHttp2.size());
    // In memory, since OpenSSL's own sockets would raise SIGPIPE.
    SSL_set_bio(&tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    GRADWIRE_ASSIGN_OR_RETURN(const bool shaken, Drive(tls, [&] { return SSL_connect(&tls); }));
    if (!shaken) return false;
    SSL_write(&tls, kPreface.data(), kPreface.size());
    char first = 0;
    return Drive(tls, [&] { return SSL_read(&tls, &first, 1); });
  }

 private:
  // Returns false once the connection has ended.
  absl::StatusOr<bool> Receive() {
    GRADWIRE_ASSIGN_OR_RETURN(const std::string more, stream_.Receive());
    received_ += more;
    return !more.empty();
  }

  // Carries bytes both ways until `step` has succeeded or failed.
  absl::StatusOr<bool> Drive(SSL& tls, absl::FunctionRef<int()> step) {
    for (;;) {
      BIO_write(SSL_get_rbio(&tls), received_.data() + used_,
                static_cast<int>(received_.size() - used_));
      used_ = received_.size();
      const int result = step();
      const bool wants_more = SSL_get_error(&tls, result) == SSL_ERROR_WANT_READ;
      std::string sent(BIO_ctrl_pending(SSL_get_wbio(&tls)), '\0');
      BIO_read(SSL_get_wbio(&tls), sent.data(), static_cast<int>(sent.size()));
      stream_.Send(sent);
      if (!wants_more) return result > 0;
      GRADWIRE_ASSIGN_OR_RETURN(const bool open, Receive());
      if (!open) return false;
    }
  }

  TcpStream stream_;
  std::string received_;
  size_t used_ = 0;
};

absl::Status ProbeInTheClear(const Route& route, absl::Time deadline) {
  Visit visit(deadline);
  GRADWIRE_RETURN_IF_ERROR(visit.Connect(route));
  const Owned<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_client_method()));
  const Owned<SSL, SSL_free> tls(SSL_new(context.get()));
  if (!tls) return absl::OkStatus();
  // With nothing to trust, the handshake ends at the server's certificate.
  SSL_set_verify(tls.get(), SSL_VERIFY_PEER, nullptr);
  GRADWIRE_RETURN_IF_ERROR(visit.GreetInTls(*tls).status());
  if (!IsTls(visit.received())) return absl::OkStatus();
  return absl::UnauthenticatedError(
      "it wants TLS, and this process has none. It needs the job's token, as in GRADWIRE_TOKEN and "
      "with no GRADWIRE_INSECURE, or the certificates to trust, as in GRADWIRE_TLS_CA");
}

absl::Status JudgeCertificate(int64_t verdict, const Security& security, const std::string& name) {
  if (verdict != X509_V_OK && security.DerivesKeys()) {
    return absl::UnauthenticatedError(
        "it has another token, so it may belong to another job. If it has certificates, this "
        "process needs GRADWIRE_TLS_CA");
  }
  switch (verdict) {
    case X509_V_OK:
      return absl::OkStatus();
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return TlsFailed("its certificate is not for the name ", name,
                       ". Call it by a name that it has, or give that in GRADWIRE_TLS_NAME");
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return TlsFailed(
          "its certificate, or one that signed it, has expired or is not valid yet. "
          "Renew it, or check this machine's clock");
    default:
      return TlsFailed("its certificate is not trusted by ", security.authority_file, " (",
                       X509_verify_cert_error_string(verdict), ")");
  }
}

absl::Status ProbeInTls(const Route& route, const Security& security, const TlsFiles& files,
                        absl::Time deadline) {
  Visit visit(deadline);
  GRADWIRE_RETURN_IF_ERROR(visit.Connect(route));
  const Owned<SSL, SSL_free> tls(SSL_new(files.context.get()));
  if (!tls) return absl::OkStatus();
  const std::string& name = files.server_name.empty() ? route.server.host : files.server_name;
  SSL_set_tlsext_host_name(tls.get(), name.c_str());
  SSL_set1_host(tls.get(), name.c_str());
  SSL_set_verify(tls.get(), SSL_VERIFY_PEER, nullptr);
  bool wants_certificate = false;
  SSL_set_cert_cb(
      tls.get(),
      [](SSL* /*tls*/, void* wanted) {
        *static_cast<bool*>(wanted) = true;
        return 1;
      },
      &wants_certificate);
  GRADWIRE_ASSIGN_OR_RETURN(const bool accepted, visit.GreetInTls(*tls));
  if (accepted) return absl::OkStatus();
  GRADWIRE_RETURN_IF_ERROR(JudgeCertificate(SSL_get_verify_result(tls.get()), security, name));
  if (wants_certificate && security.certificate_file.empty())
    return TlsFailed(
        "it wants a certificate of each caller. Set GRADWIRE_TLS_CERT and GRADWIRE_TLS_KEY");
  if (wants_certificate) {
    return TlsFailed(
        "it does not accept the certificate in ", security.certificate_file,
        ". Check that the certificates that it trusts have signed it, for a client's use");
  }
  if (IsTls(visit.received()))
    return ERR_peek_error() == 0 ? absl::OkStatus() : TlsFailed(TakeOpenSslError());
  // A server in the clear may hang up on a handshake with no word.
  Visit second(deadline);
  if (visit.received().empty()) {
    GRADWIRE_RETURN_IF_ERROR(second.Connect(route));
    GRADWIRE_RETURN_IF_ERROR(second.GreetInTheClear());
    if (second.received().empty() || IsTls(second.received())) return absl::OkStatus();
  }
  return TlsFailed(
      "it does not use TLS. Give both ends the same token, TLS variables and GRADWIRE_INSECURE");
}

}  // namespace

absl::Status Probe(const Route& route, const Security& security, const TlsFiles& files,
                   absl::Time deadline) {
  const auto once = [&] {
    ERR_clear_error();
    const absl::Cleanup forget_errors = [] { ERR_clear_error(); };
    return files.context ? ProbeInTls(route, security, files, deadline)
                         : ProbeInTheClear(route, deadline);
  };
  absl::Status status = once();
  // A server that dies in the middle of a handshake seems to refuse, but not twice.
  if (absl::IsUnauthenticated(status)) status = once();
  if (status.ok() || absl::IsUnauthenticated(status)) return status;
  if (absl::IsDeadlineExceeded(status)) return NoAnswer();
  if (absl::IsNotFound(status)) {
    return Refused("nothing listens there. It has died or not started, or the address is wrong");
  }
  return absl::UnavailableError(status.message());
}

absl::Status NoAnswer() {
  return absl::UnavailableError(
      "it does not answer. It may be frozen, the link cut, the address wrong, or a firewall in the "
      "way");
}

}  // namespace gradwire
