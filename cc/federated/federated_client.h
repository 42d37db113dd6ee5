#ifndef GRADWIRE_CC_FEDERATED_FEDERATED_CLIENT_H_
#define GRADWIRE_CC_FEDERATED_FEDERATED_CLIENT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cc/federated/federated_link.h"
#include "cc/tensor/tensor_map.h"
#include "proto/federated.pb.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// Who a FederatedClient is, and how it waits.
struct ClientOptions {
  int64_t id = 0;
  // The server gives this client no larger a rate.
  double max_rate = 1;
  // How long the server may stay out of reach.
  absl::Duration patience = absl::Minutes(10);
  // The longest pause between two requests while there is nothing to do.
  absl::Duration poll_interval = absl::Milliseconds(500);
  // Asked before each pause. If it says so, the wait fails.
  std::function<bool()> interrupted;
};

// One round's work for one client.
struct ClientTask {
  // It has the round, the rate, the learning rate, a seed and the spec.
  proto::Assignment assignment;
  // The sub-model, for the client to change or replace.
  TensorMap weights;

  // For the client to set. With no samples it declines, and with no labels it writes every row.
  int64_t samples = 0;
  std::vector<int64_t> labels;
};

// Fetches sub-models and returns their changes. It only makes calls.
// Not safe for concurrent use.
class FederatedClient {
 public:
  using Trainer = absl::FunctionRef<absl::Status(ClientTask& task)>;

  FederatedClient(FederatedLink link, ClientOptions options)
      : link_(std::move(link)), options_(std::move(options)) {}

  // Trains whenever this client is drawn, until the server says that training has ended. A reply
  // that is late or refused is reported on standard error. An error from `train` ends it.
  absl::Status Run(Trainer train);

  // Does one task, if there is one now. A simulation calls it.
  absl::Status RunOnce(Trainer train);

  // The two halves of that. Next returns nothing once training has ended or, unless told
  // to `wait`, if there is no task now. Reply returns why the server did not accept, or "".
  absl::StatusOr<std::optional<ClientTask>> Next(bool wait);
  absl::StatusOr<std::string> Reply(const ClientTask& task);

 private:
  absl::Status Do(ClientTask& task, Trainer train);
  absl::StatusOr<proto::ClientReply> Ask(proto::ClientRequest& request, bool wait = true);
  absl::StatusOr<ClientTask> Download(proto::Assignment assignment);
  absl::StatusOr<std::vector<proto::Segment>> Encode(const ClientTask& task) const;
  absl::Status Upload(const ClientTask& task, const std::vector<proto::Segment>& segments);

  const FederatedLink link_;
  const ClientOptions options_;
  // The weights of the last task, as they came.
  TensorMap received_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_FEDERATED_CLIENT_H_
