#ifndef GRADWIRE_CC_RPC_SEGMENT_POOL_H_
#define GRADWIRE_CC_RPC_SEGMENT_POOL_H_

#include <memory>

#include "proto/cluster.pb.h"

namespace gradwire {

// Memory for the dense segments that arrive, which is kept from one step to the next.
//
// A step holds all that it receives until it commits. Left in gRPC's buffers, that much goes back
// to the system when it is freed, and is faulted in again by the next step. It also lies in
// unaligned parts, which every reader would have to join. The pools of a process share their spare
// memory, so a downlink takes what its shard's pushes have left. Safe for concurrent use.
class SegmentPool {
 public:
  SegmentPool();

  // Moves the values of the large pieces here. They may outlive this.
  void Adopt(google::protobuf::RepeatedPtrField<proto::Piece>& pieces) const;

  // Frees the memory that is not in use, and what gRPC's buffers have left behind.
  void Shrink() const;

 private:
  struct Spares;

  std::shared_ptr<Spares> spares_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_SEGMENT_POOL_H_
