#ifndef GRADWIRE_CC_ALGORITHM_ARRIVAL_H_
#define GRADWIRE_CC_ALGORITHM_ARRIVAL_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <vector>

#include "cc/codec/codec.h"
#include "cc/tensor/reals.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Brings one answer of the shards into a worker's copy of their weights. The arrays are as in
// arrays.h. The functions throw what ATen throws.
class Arrival {
 public:
  // `known` is what both ends know of the weights, if the downlink needs that. Each change moves it
  // by the MemoryRate of `codec`, which must outlive this.
  Arrival(at::Tensor weights, at::Tensor known, const Codec& codec);

  // Threads may take different segments at once. `piece` must last until Finish.
  void Receive(size_t segment, const proto::Piece& piece);

  // Returns the weights.
  const at::Tensor& Finish();

 private:
  void ApplyOnDevice(size_t first_segment, size_t segments) const;

  const at::Tensor weights_;
  const at::Tensor known_;
  const Codec& codec_;
  // On the host, the pieces go straight into these.
  const Reals host_weights_;
  const Reals host_known_;
  // By segment: those that wait for a device.
  std::vector<const proto::Piece*> pieces_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_ARRIVAL_H_
