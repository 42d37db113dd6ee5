#ifndef GRADWIRE_CC_FEDERATED_CLIENT_OPTIONS_H_
#define GRADWIRE_CC_FEDERATED_CLIENT_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/time/time.h"

namespace gradwire {

// Who a FederatedClient is, and how it waits.
struct ClientOptions {
  int64_t id = 0;
  // The server gives this client no larger a rate.
  double max_rate = 1;
  // How long the server may stay out of reach.
  absl::Duration patience = absl::Minutes(10);
  // The longest pause before it asks again.
  absl::Duration poll_interval = absl::Milliseconds(500);
  // Asked about ten times a second while it waits. If it says so, the wait fails.
  std::function<bool()> interrupted;
  // Above 0, it takes part only in secure sums of at least so many clients, and fails with
  // PermissionDenied if the server wants anything else.
  int64_t fewest_in_sum = 0;
  // Where it keeps its local tensors and its codec's residual, to have them after a restart.
  std::string memory_file;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_CLIENT_OPTIONS_H_
