#ifndef GRADWIRE_CC_RPC_TCP_STREAM_H_
#define GRADWIRE_CC_RPC_TCP_STREAM_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "cc/rpc/address.h"

namespace gradwire {

// A TCP connection, all of whose waits end at one deadline, with DeadlineExceeded.
class TcpStream {
 public:
  explicit TcpStream(absl::Time deadline) : deadline_(deadline) {}
  TcpStream(const TcpStream&) = delete;
  ~TcpStream();

  // Takes a resolved address. Returns NotFound if nothing listens there.
  absl::Status Connect(const Address& address);

  // For a few KiB, which fit in the socket's buffer. A failure shows in the next Receive.
  void Send(absl::string_view bytes) const;

  // Returns some bytes, or none once the connection has ended.
  absl::StatusOr<std::string> Receive() const;

 private:
  absl::Status Await(int event) const;

  const absl::Time deadline_;
  int socket_ = -1;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_TCP_STREAM_H_
