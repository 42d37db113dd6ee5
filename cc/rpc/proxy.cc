#include "cc/rpc/proxy.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/http.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "cc/base/errors.h"
#include "cc/privacy/openssl.h"

namespace gradwire {
namespace {

using Variables = absl::FunctionRef<std::string(const char* name)>;

// Returns the name and the value of the first that is set.
std::pair<std::string, std::string> FirstSet(Variables variable,
                                             std::initializer_list<const char*> names) {
  for (const char* lower : names) {
    for (const std::string& name : {std::string(lower), absl::AsciiStrToUpper(lower)}) {
      std::string value = variable(name.c_str());
      absl::StripAsciiWhitespace(&value);
      if (!value.empty()) return {name, value};
    }
  }
  return {};
}

// Whether `host` is an IP address in `range`, which is like 10.0.0.0/8.
bool IsInRange(const std::string& host, absl::string_view range) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(range, '/');
  const int family = absl::StrContains(host, ':') ? AF_INET6 : AF_INET;
  std::array<uint8_t, sizeof(in6_addr)> own{};
  std::array<uint8_t, sizeof(in6_addr)> base{};
  size_t bits = 0;
  if (!absl::SimpleAtoi(parts.second, &bits) || bits > 8 * own.size() ||
      inet_pton(family, host.c_str(), own.data()) != 1 ||
      inet_pton(family, parts.first.c_str(), base.data()) != 1)
    return false;
  for (size_t bit = 0; bit < bits; ++bit) {
    if (((own[bit / 8] ^ base[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
  }
  return true;
}

bool IsListed(const Address& server, absl::string_view list) {
  for (absl::string_view entry : absl::StrSplit(list, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    if (entry == "*" || IsInRange(server.host, entry)) return true;
    entry = absl::StripPrefix(absl::StripPrefix(entry, "*"), ".");
    for (const std::string& name : {server.host, server.ToString()}) {
      if (absl::EndsWithIgnoreCase("." + name, absl::StrCat(".", entry))) return true;
    }
  }
  return false;
}

std::string PercentDecoded(absl::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    std::string byte;
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         absl::HexStringToBytes(text.substr(i + 1, 2), &byte);
    plain += escaped ? byte[0] : text[i];
    if (escaped) i += 2;
  }
  return plain;
}

absl::StatusOr<std::optional<Proxy>> Parse(const std::string& source, const std::string& url) {
  int secure = 0;
  int port = 0;
  char* user = nullptr;
  char* host = nullptr;
  const absl::Cleanup freeing = [&] {
    OPENSSL_free(user);
    OPENSSL_free(host);
    ERR_clear_error();
  };
  const bool parsed = OSSL_HTTP_parse_url(url.c_str(), &secure, &user, &host, nullptr, &port,
                                          nullptr, nullptr, nullptr) == 1;
  const absl::StatusOr<Address> address =
      Address::Parse(parsed ? absl::StrCat(host, ":", port) : "");
  if (secure != 0 || !address.ok()) {
    return Invalid(source,
                   " must be like http://HOST:PORT or http://USER:PASSWORD@HOST:PORT. To "
                   "reach the server with no proxy, list it in no_proxy");
  }
  return Proxy{
      *address,
      *user == '\0' ? "" : "Proxy-Authorization: Basic " + absl::Base64Escape(PercentDecoded(user)),
      source};
}

}  // namespace

absl::StatusOr<std::optional<Proxy>> Proxy::For(const Address& server, Variables variable) {
  const auto [source, url] = FirstSet(variable, {"grpc_proxy", "https_proxy", "http_proxy"});
  if (url.empty() || IsListed(server, "localhost, 127.0.0.0/8, ::1/128") ||
      IsListed(server, FirstSet(variable, {"no_grpc_proxy", "no_proxy"}).second))
    return std::nullopt;
  return Parse(source, url);
}

}  // namespace gradwire
