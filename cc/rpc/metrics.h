#ifndef GRADWIRE_CC_RPC_METRICS_H_
#define GRADWIRE_CC_RPC_METRICS_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cc/rpc/address.h"
#include "proto/status.pb.h"

namespace gradwire {

// Returns the status in Prometheus's text format.
std::string MetricsText(const proto::JobStatus& status);

// Answers HTTP's GET /metrics on threads of its own, one caller at a time.
class MetricsServer {
 public:
  // `text` makes the page. The port 0 picks a free one.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const Address& address,
                                                              std::function<std::string()> text);

  ~MetricsServer();

  int port() const;

 private:
  struct State;

  explicit MetricsServer(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_METRICS_H_
