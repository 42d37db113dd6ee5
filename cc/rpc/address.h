#ifndef GRADWIRE_CC_RPC_ADDRESS_H_
#define GRADWIRE_CC_RPC_ADDRESS_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace gradwire {

// A host name or an IP address, and a port.
struct Address {
  // Reads HOST:PORT, with brackets round an IPv6 host.
  static absl::StatusOr<Address> Parse(absl::string_view text);

  std::string ToString() const;

  // Returns the same port at each of the host's IP addresses, or Unavailable.
  absl::StatusOr<std::vector<Address>> Resolve() const;

  // These are for a resolved address.
  bool IsLoopback() const;
  bool IsWildcard() const { return host == "0.0.0.0" || host == "::"; }

  std::string host;
  int port = 0;
};

// Returns the IP address from which this machine would reach `peer`. Sends nothing.
absl::StatusOr<std::string> HostFacing(const Address& peer);

// A TCP socket that is bound and does not block. Destroying it closes it.
class BoundSocket {
 public:
  // Takes a resolved address. The error gives the likely cause, and is NotFound if
  // the address is not one of this machine's.
  static absl::StatusOr<BoundSocket> At(const Address& address);

  BoundSocket(BoundSocket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~BoundSocket();

  int descriptor() const { return descriptor_; }
  int port() const;

 private:
  explicit BoundSocket(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_ADDRESS_H_
