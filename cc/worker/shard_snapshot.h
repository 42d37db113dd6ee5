#ifndef GRADWIRE_CC_WORKER_SHARD_SNAPSHOT_H_
#define GRADWIRE_CC_WORKER_SHARD_SNAPSHOT_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/base/byte_stream.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/client/client.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// A copy of its state that a shard keeps until a worker has written it into a checkpoint. The
// worker holds only a few MiB of it at a time. Any thread may use it, while another trains.
class ShardSnapshot {
 public:
  // The shard must have applied the client's decisions.
  static absl::StatusOr<ShardSnapshot> Take(std::shared_ptr<Client> client, uint32_t shard,
                                            uint64_t id);

  // The name of its part of the checkpoint.
  std::string part() const;

  // Writes that part's tensor file, unless the state has diverged.
  absl::Status Write(const Checkpoint& checkpoint, ByteSink& sink) const;

  // Lets the shard free it.
  void Release() const;

 private:
  ShardSnapshot(std::shared_ptr<Client> client, uint32_t shard, uint64_t id)
      : client_(std::move(client)), shard_(shard), id_(id) {}

  absl::StatusOr<std::vector<proto::Piece>> Call(proto::ShardRequest request) const;

  std::shared_ptr<Client> client_;
  uint32_t shard_;
  uint64_t id_;
  // With no segments.
  std::vector<proto::Piece> pieces_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_SHARD_SNAPSHOT_H_
