#ifndef GRADWIRE_CC_CLIENT_FLIGHT_H_
#define GRADWIRE_CC_CLIENT_FLIGHT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "cc/base/async.h"
#include "cc/client/client.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// The calls of one exchange, made by a thread of its own while training goes on: the push, the vote
// and the read. Until it has ended, the client must have no other meeting and read no shard.
class Flight {
 public:
  struct Landing {
    proto::Verdict verdict;
    // Of the decision that the pieces are the downlink of. A refusal has neither.
    uint64_t version = 0;
    std::vector<proto::Piece> pieces;
  };

  // A vote that says that something is not finite needs no push. `client` must outlive this.
  Flight(Client& client, Client::Requests push, proto::Vote vote);
  // If it has not ended, this ends the client.
  ~Flight();

  // Returns nothing if a summons has broken the vote off, so that nothing was decided. Call it
  // once.
  absl::StatusOr<std::optional<Landing>> Await();

 private:
  absl::StatusOr<std::optional<Landing>> Fly();

  Client& client_;
  Client::Requests push_;
  proto::Vote vote_;
  // These two change only in Client::Notify.
  bool has_ended_ = false;
  absl::StatusOr<std::optional<Landing>> result_;
  Lifeline lifeline_{client_.env()};
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_FLIGHT_H_
