#ifndef GRADWIRE_CC_ALGORITHM_EXCHANGED_BUFFER_H_
#define GRADWIRE_CC_ALGORITHM_EXCHANGED_BUFFER_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "cc/plan/plan.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/tensor_map.h"
#include "proto/cluster.pb.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// A worker's end of one buffer's traffic. A buffer travels whole and exactly, and only if it has
// changed. While its shape or type is not the plan's, it stays the worker's own. The functions
// throw what ATen throws. Not safe for concurrent use, except for Receive.
class ExchangedBuffer {
 public:
  // `plan` must outlive this.
  ExchangedBuffer(const Plan& plan, uint32_t number);

  // The model's tensors, for the length of one call of the Exchange. Those of the first call count
  // as what the shards hold.
  void Bind(TensorSpan replicas);
  void Unbind();

  bool Fits(const at::Tensor& values) const;

  // What the shards hold, as far as this worker knows, in the form that they hold it in.
  at::Tensor Shared() const;

  // Fills outgoing(), unless there is nothing to send.
  void Encode();
  const std::vector<proto::Segment>& outgoing() const { return outgoing_; }
  void DropOutgoing() { outgoing_.clear(); }

  // BeginReceiving, Receive for each piece and on any thread, and then Finish, which adds what
  // the model is to be given.
  void BeginReceiving() { arriving_ = Shared(); }
  void Receive(const proto::Piece& piece);
  void Finish(std::vector<Assignment>& assignments);

  // What a checkpoint needs beside the worker's `own` value, and the way back, once the model has
  // that value again.
  TensorMap Save(const at::Tensor& own) const;
  void Restore(const TensorMap& state);

 private:
  at::Tensor ForShards(const at::Tensor& values) const;

  const Plan& plan_;
  const Plan::Tensor& tensor_;
  const std::vector<int64_t> shape_;
  const at::ScalarType type_;
  TensorSpan replicas_;
  // In the buffer's own type, in host memory.
  at::Tensor shared_;
  at::Tensor arriving_;
  std::vector<proto::Segment> outgoing_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_EXCHANGED_BUFFER_H_
