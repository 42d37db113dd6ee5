#include "cc/rpc/tcp_stream.h"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {

TcpStream::~TcpStream() {
  if (socket_ >= 0) close(socket_);
}

absl::Status TcpStream::Connect(const Address& address) {
  const addrinfo hints{AI_NUMERICHOST, AF_UNSPEC, SOCK_STREAM};
  addrinfo* peer = nullptr;
  if (getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &peer) != 0)
    return Invalid(address.host, " is not an IP address");
  const absl::Cleanup freeing = [peer] { freeaddrinfo(peer); };
  socket_ = socket(peer->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  int error = socket_ >= 0 && connect(socket_, peer->ai_addr, peer->ai_addrlen) == 0 ? 0 : errno;
  if (error == EINPROGRESS) {
    GRADWIRE_RETURN_IF_ERROR(Await(POLLOUT));
    socklen_t size = sizeof(error);
    getsockopt(socket_, SOL_SOCKET, SO_ERROR, &error, &size);
  }
  if (error == ECONNREFUSED) return absl::NotFoundError("nothing listens there");
  return error == 0 ? absl::OkStatus() : absl::ErrnoToStatus(error, "cannot connect");
}

void TcpStream::Send(absl::string_view bytes) const {
  send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

absl::StatusOr<std::string> TcpStream::Receive() const {
  GRADWIRE_RETURN_IF_ERROR(Await(POLLIN));
  std::string bytes(16 << 10, '\0');
  bytes.resize(std::max<ssize_t>(recv(socket_, bytes.data(), bytes.size(), 0), 0));
  return bytes;
}

absl::Status TcpStream::Await(int event) const {
  pollfd wanted{socket_, static_cast<int16_t>(event), 0};
  for (absl::Duration left; (left = deadline_ - absl::Now()) > absl::ZeroDuration();) {
    const timespec longest = absl::ToTimespec(left);
    if (ppoll(&wanted, 1, &longest, nullptr) > 0) return absl::OkStatus();
  }
  return absl::DeadlineExceededError("it does not answer");
}

}  // namespace gradwire
