#ifndef GRADWIRE_CC_FEDERATED_CLIENT_CALLS_H_
#define GRADWIRE_CC_FEDERATED_CLIENT_CALLS_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/federated/client_options.h"
#include "cc/federated/federated_link.h"
#include "cc/federated/model_layout.h"
#include "cc/tensor/tensor_map.h"
#include "proto/compressed.pb.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// Whether a call has failed only because the round has gone on without this client.
inline bool IsOver(const absl::Status& status) {
  return absl::IsAborted(status) || absl::IsAlreadyExists(status);
}

// Returns a request that has only the ticket.
inline proto::ClientRequest About(const proto::Ticket& ticket) {
  proto::ClientRequest request;
  *request.mutable_ticket() = ticket;
  return request;
}

// A client's calls, each repeated while the server is out of reach or says to wait. Immutable.
class ClientCalls {
 public:
  ClientCalls(FederatedLink link, ClientOptions options)
      : link_(std::make_shared<FederatedLink>(std::move(link))), options_(std::move(options)) {}

  const ClientOptions& options() const { return options_; }

  // Unless told to `wait`, it returns a reply that says to.
  absl::StatusOr<proto::ClientReply> Ask(proto::ClientRequest& request, bool wait = true) const;

  // Returns the tensors that go down, in the types in which they are sent.
  absl::StatusOr<TensorMap> Download(const proto::Assignment& assignment,
                                     const ModelLayout& layout) const;

  // `ending` has what goes with the last segment.
  absl::Status Upload(const proto::Ticket& ticket, absl::Span<const proto::Segment> segments,
                      const proto::ClientRequest::Upload& ending) const;

  // So that the round need not wait for this client.
  absl::Status Decline(const proto::Ticket& ticket) const;

 private:
  absl::StatusOr<proto::ClientReply> CallOnce(const proto::ClientRequest& request) const;

  const std::shared_ptr<const FederatedLink> link_;
  const ClientOptions options_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_CLIENT_CALLS_H_
