#ifndef GRADWIRE_CC_CLIENT_SHARD_CALLS_H_
#define GRADWIRE_CC_CLIENT_SHARD_CALLS_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/client/client.h"
#include "cc/plan/plan.h"
#include "cc/tensor/tensor_map.h"
#include "proto/cluster.pb.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// Deals pieces out to the shards that own them, in messages of a pipelined size. The plan must
// outlive it. Not safe for concurrent use.
class PieceBatch {
 public:
  // Each message is a copy of `envelope` with some pieces.
  PieceBatch(const Plan& plan, proto::ShardRequest envelope)
      : plan_(plan), envelope_(std::move(envelope)), requests_(plan.shards), filled_(plan.shards) {}

  void Add(uint64_t index, proto::Segment segment, const std::string& state = "");

  // Of all the pieces, as they are serialized.
  uint64_t bytes() const { return bytes_; }

  Client::Requests Take();

 private:
  const Plan& plan_;
  const proto::ShardRequest envelope_;
  Client::Requests requests_;
  std::vector<size_t> filled_;
  uint64_t bytes_ = 0;
};

// What a piece adds to its message.
uint64_t WireSize(const proto::Piece& piece);

// Gives the shards values. It sends copies, a batch at a time. The references must outlive it.
// Not safe for concurrent use.
class StateUpload {
 public:
  // For their state before training.
  StateUpload(Client& client, const Plan& plan);
  // For any other request that takes pieces.
  StateUpload(Client& client, const Plan& plan, proto::ShardRequest envelope);

  // `values` are a whole tensor, or the segments of one from `first_segment` on.
  absl::Status Add(uint64_t first_segment, const at::Tensor& values, const std::string& state);
  // Must follow the last Add.
  absl::Status Flush();

 private:
  Client& client_;
  const Plan& plan_;
  PieceBatch batch_;
};

// Tells every shard the job's spec and its own number. One worker does so for all.
absl::Status OpenShards(Client& client, const Plan& plan);

// Returns the square of the norm that the last of the session's decisions would apply.
absl::StatusOr<double> MeasureOnShards(Client& client, const Plan& plan);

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

// Has every shard apply the session's decisions, and then answer.
absl::StatusOr<ShardReading> ReadShards(Client& client, const Plan& plan,
                                        const proto::ShardRequest::Read& read);
absl::StatusOr<std::vector<proto::Piece>> ReadShards(Client& client, const Plan& plan,
                                                     proto::ShardRequest::Read::What what);

// Returns the optimizer's state for each of the model's parameters that has any, by name. It holds
// little more than that at any time.
absl::StatusOr<std::map<std::string, TensorMap>> ReadOptimizerState(Client& client,
                                                                    const Plan& plan);

// Returns copies of pieces of state that have been checked, as PARAMETER/STATE@SEGMENT.
TensorMap StateTensors(const Plan& plan, absl::Span<const proto::Piece> pieces);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_SHARD_CALLS_H_
