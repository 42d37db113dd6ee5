#ifndef GRADWIRE_CC_CLIENT_SHARD_CALLS_H_
#define GRADWIRE_CC_CLIENT_SHARD_CALLS_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/client/client.h"
#include "cc/client/row_calls.h"
#include "cc/plan/plan.h"
#include "cc/tensor/tensor_map.h"
#include "proto/cluster.pb.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// Deals pieces out to the shards that own them, in messages of a pipelined size. The client must
// outlive it. Not safe for concurrent use.
class PieceBatch {
 public:
  // Each message is a copy of `envelope` with some pieces.
  PieceBatch(Client& client, proto::ShardRequest envelope)
      : client_(client),
        envelope_(std::move(envelope)),
        requests_(client.plan().shards),
        filled_(requests_.size()) {}

  void Add(uint64_t index, proto::Segment segment, const std::string& state = "");
  // For a piece that has gone ahead: only adds its size to bytes().
  void Count(uint64_t index, const proto::Segment& segment);

  // Of all the pieces, as they are serialized.
  uint64_t bytes() const { return bytes_; }

  Client::Requests Take();

  // Adds copies of `values`, which are a whole tensor or its parts from `first_part` on, and sends
  // the batch whenever it has grown large. Flush must follow the last call.
  absl::Status Upload(uint64_t first_part, const at::Tensor& values, const std::string& state = "");
  absl::Status Flush() { return client_.Call(Take()).status(); }

 private:
  Client& client_;
  const proto::ShardRequest envelope_;
  Client::Requests requests_;
  std::vector<size_t> filled_;
  uint64_t bytes_ = 0;
};

// What a piece adds to its message.
uint64_t WireSize(const proto::Piece& piece);

// The envelope of pieces that give the shards their state before training.
proto::ShardRequest LoadRequest();

// Tells every shard the job's spec and its own number. One worker does so for all.
absl::Status OpenShards(Client& client);

// Sends a push that is sealed for every shard. Returns the number of any tensor that one of them
// has found unusable.
absl::StatusOr<std::optional<uint32_t>> SendPush(Client& client, Client::Requests push);

// Returns the square of the norm that the last of the client's decisions would apply.
absl::StatusOr<double> MeasureOnShards(Client& client);

// Returns a Read that asks for this, and says no more.
proto::ShardRequest::Read Reading(proto::ShardRequest::Read::What what);

// Copies a piece that has been checked into its tensor, which starts as zeros if it is undefined.
void PlacePiece(const Plan& plan, const proto::Piece& piece, at::Tensor& whole);

// What the shards have answered to a Read.
struct ShardReading {
  // They have been checked against the plan.
  std::vector<proto::Piece> pieces;
  // The square of the last step's norm, if the answer has it.
  double square_sum = 0;
};

// Has every shard apply the client's decisions, and then answer, any query for `rows` too.
absl::StatusOr<ShardReading> ReadShards(Client& client, const proto::ShardRequest::Read& read,
                                        const RowQuery* rows = nullptr);

// Returns the optimizer's state for each of the model's parameters that has any, by name. It holds
// little more than that at any time.
absl::StatusOr<std::map<std::string, TensorMap>> ReadOptimizerState(Client& client);

// Returns the average of each parameter that has one, by name.
absl::StatusOr<TensorMap> ReadEma(Client& client);

// Returns copies of pieces of state that have been checked, as PARAMETER/STATE@SEGMENT.
TensorMap StateTensors(const Plan& plan, absl::Span<const proto::Piece> pieces);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_SHARD_CALLS_H_
