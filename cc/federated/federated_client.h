#ifndef GRADWIRE_CC_FEDERATED_FEDERATED_CLIENT_H_
#define GRADWIRE_CC_FEDERATED_FEDERATED_CLIENT_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/federated/client_options.h"  // IWYU pragma: export
#include "cc/federated/client_task.h"     // IWYU pragma: export
#include "cc/federated/federated_link.h"
#include "proto/federated.pb.h"
#include "proto/rounds.pb.h"

namespace gradwire {

class SimulatedLink;

// Fetches sub-models and returns their changes. It only makes calls.
// Not safe for concurrent use.
class FederatedClient {
 public:
  using Trainer = absl::FunctionRef<absl::Status(ClientTask& task)>;

  FederatedClient(FederatedLink link, ClientOptions options);
  FederatedClient(const SimulatedLink& link, ClientOptions options);

  // Trains whenever this client is drawn, until the server says that training has ended. A reply
  // that is late or refused is reported on standard error. An error from `train` ends it. With no
  // `evaluate`, it declines evaluations.
  absl::Status Run(Trainer train, Trainer evaluate = Decline);

  // Does one task, if there is one now. A simulation calls it.
  absl::Status RunOnce(Trainer train, Trainer evaluate = Decline);

  // The two halves of that. Next returns nothing once training has ended or, unless told to `wait`,
  // if there is no task now. It also does a secure round's other stages, so call it again soon
  // after Reply. That returns why the server did not accept, or "".
  absl::StatusOr<std::optional<ClientTask>> Next(bool wait);
  absl::StatusOr<std::string> Reply(const ClientTask& task);

 private:
  class Work;

  static absl::Status Decline(ClientTask& /*task*/) { return absl::OkStatus(); }
  absl::Status Do(ClientTask& task, Trainer train, Trainer evaluate);

  std::shared_ptr<Work> work_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_FEDERATED_CLIENT_H_
