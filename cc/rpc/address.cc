#include "cc/rpc/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <memory>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

constexpr int kLastPort = 65535;

using Found = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<Found> LookUp(const Address& address) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    return absl::UnavailableError(absl::StrCat("the name \"", address.host, "\" does not resolve (",
                                               gai_strerror(error), ")"));
  }
  return Found(found, &freeaddrinfo);
}

Address Numeric(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  int number = 0;
  return {host.data(), absl::SimpleAtoi(port.data(), &number) ? number : 0};
}

Address OwnEnd(int socket) {
  sockaddr_storage own{};
  socklen_t size = sizeof(own);
  getsockname(socket, reinterpret_cast<sockaddr*>(&own), &size);
  return Numeric(reinterpret_cast<sockaddr*>(&own), size);
}

}  // namespace

absl::StatusOr<Address> Address::Parse(absl::string_view text) {
  const absl::string_view trimmed = absl::StripAsciiWhitespace(text);
  const size_t colon = trimmed.rfind(':');
  absl::string_view host = trimmed.substr(0, colon);
  const bool bracketed = absl::StartsWith(host, "[") && absl::EndsWith(host, "]");
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto belongs = [&](char each) {
    return absl::ascii_isalnum(each) || absl::StrContains(bracketed ? ".-_:%" : ".-_", each);
  };
  int port = -1;
  if (colon == absl::string_view::npos || host.empty() || !absl::c_all_of(host, belongs) ||
      !absl::SimpleAtoi(trimmed.substr(colon + 1), &port) || port < 0 || port > kLastPort) {
    return Invalid(Quoted(text),
                   " is not an address such as node1:29500, 10.0.0.1:29500 or [::1]:29500");
  }
  return Address{std::string(host), port};
}

std::string Address::ToString() const {
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

absl::StatusOr<std::vector<Address>> Address::Resolve() const {
  GRADWIRE_ASSIGN_OR_RETURN(const Found found, LookUp(*this));
  std::vector<Address> addresses;
  std::set<std::string> seen;
  for (const addrinfo* each = found.get(); each != nullptr; each = each->ai_next) {
    Address address = Numeric(each->ai_addr, each->ai_addrlen);
    if (seen.insert(address.host).second) addresses.push_back(std::move(address));
  }
  return addresses;
}

bool Address::IsLoopback() const {
  return host == "::1" || absl::StartsWith(absl::StripPrefix(host, "::ffff:"), "127.");
}

absl::StatusOr<std::string> HostFacing(const Address& peer) {
  GRADWIRE_ASSIGN_OR_RETURN(const Found found, LookUp(peer));
  for (const addrinfo* each = found.get(); each != nullptr; each = each->ai_next) {
    const int probe = socket(each->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0) continue;
    const absl::Cleanup closing = [probe] { close(probe); };
    if (connect(probe, each->ai_addr, each->ai_addrlen) == 0) return OwnEnd(probe).host;
  }
  return absl::UnavailableError("this machine has no route to it, so the address may be wrong");
}

absl::StatusOr<BoundSocket> BoundSocket::At(const Address& address) {
  GRADWIRE_ASSIGN_OR_RETURN(const Found found, LookUp(address));
  BoundSocket result(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  if (result.descriptor_ >= 0 &&
      setsockopt(result.descriptor_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
      bind(result.descriptor_, found->ai_addr, found->ai_addrlen) == 0) {
    return result;
  }
  const int error = errno;
  const std::string context = absl::StrCat("cannot listen on ", address.ToString());
  if (error == EADDRINUSE)
    return absl::AlreadyExistsError(
        context +
        ": the port is taken, perhaps by another job. Choose another, or stop what has it");
  if (error == EADDRNOTAVAIL || error == EAFNOSUPPORT)
    return absl::NotFoundError(context + ": it is not an address of this machine");
  return absl::ErrnoToStatus(error, context);
}

BoundSocket::~BoundSocket() {
  if (descriptor_ >= 0) close(descriptor_);
}

int BoundSocket::port() const { return OwnEnd(descriptor_).port; }

}  // namespace gradwire
