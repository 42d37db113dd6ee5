#ifndef GRADWIRE_CC_RPC_METRICS_H_
#define GRADWIRE_CC_RPC_METRICS_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "cc/rpc/address.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Returns the status in Prometheus's text format.
std::string MetricsText(const proto::JobStatus& status);

// Answers HTTP's GET /metrics on a thread of its own, one caller at a time.
class MetricsServer {
 public:
  // `text` makes the page. The port 0 picks a free one.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const Address& address,
                                                              std::function<std::string()> text);

  ~MetricsServer();

  int port() const { return socket_.port(); }

 private:
  MetricsServer(BoundSocket socket, std::function<std::string()> text);

  void Serve(int connection) const;

  const BoundSocket socket_;
  const std::function<std::string()> text_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_METRICS_H_
