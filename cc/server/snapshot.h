#ifndef GRADWIRE_CC_SERVER_SNAPSHOT_H_
#define GRADWIRE_CC_SERVER_SNAPSHOT_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "cc/tensor/tensor_map.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// A copy of a shard's state, which a worker fetches in pieces while training goes on.
// Its const functions are safe for concurrent use.
class Snapshot {
 public:
  explicit Snapshot(uint64_t id) : id_(id) {}

  uint64_t id() const { return id_; }

  // Copies the state of one segment. Throws what ATen throws.
  void Add(uint64_t index, const TensorMap& state);

  // Returns every piece, without its segment.
  proto::ShardReply List() const;

  // Returns the piece with this one's index and state. It shares the snapshot's memory.
  absl::StatusOr<proto::Piece> Fetch(const proto::Piece& wanted) const;

 private:
  const uint64_t id_;
  std::map<std::pair<uint64_t, std::string>, at::Tensor> pieces_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_SNAPSHOT_H_
