#include "cc/server/snapshot.h"

#include <ATen/core/Tensor.h>

#include "cc/base/errors.h"
#include "cc/codec/encoding.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/reals.h"

namespace gradwire {

void Snapshot::Add(uint64_t index, const TensorMap& state) {
  for (const auto& [name, values] : state) {
    // ATen's copy would give each of a server's threads a pool of its own.
    const at::Tensor copy = HostEmpty(values.sizes(), values.scalar_type());
    CopyReals(Reals(values), Reals(copy));
    pieces_[{index, name}] = copy;
  }
}

proto::ShardReply Snapshot::List() const {
  proto::ShardReply reply;
  for (const auto& [key, values] : pieces_) {
    proto::Piece& piece = *reply.add_pieces();
    piece.set_index(key.first);
    piece.set_state(key.second);
  }
  return reply;
}

absl::StatusOr<proto::Piece> Snapshot::Fetch(const proto::Piece& wanted) const {
  const auto found = pieces_.find({wanted.index(), wanted.state()});
  if (found == pieces_.end())
    return Invalid("the snapshot has no such state of segment ", wanted.index());
  proto::Piece piece = wanted;
  *piece.mutable_segment() = BorrowedSegment(Reals(found->second), found->second);
  return piece;
}

}  // namespace gradwire
