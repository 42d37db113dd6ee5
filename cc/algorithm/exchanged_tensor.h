#ifndef GRADWIRE_CC_ALGORITHM_EXCHANGED_TENSOR_H_
#define GRADWIRE_CC_ALGORITHM_EXCHANGED_TENSOR_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/codec.h"
#include "cc/codec/encoding.h"
#include "cc/plan/plan.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/reals.h"
#include "cc/tensor/tensor_map.h"
#include "proto/cluster.pb.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// A worker's end of one parameter's traffic: what it encodes, its residual and
// memories, and what it makes of the downlink. Encoding changes none of that state,
// so a step that is refused or lost leaves both ends as they were. The functions
// throw what ATen throws. Not safe for concurrent use, except for Receive.
class ExchangedTensor {
 public:
  // `plan` must outlive this.
  ExchangedTensor(const Plan& plan, uint32_t number) : plan_(plan), tensor_(plan.tensors[number]) {}

  // The model's tensors, for the length of one call of the Exchange. `master` is
  // the optimizer's float32 copy of a narrower weight, if the worker has one.
  void Bind(TensorSpan replicas, at::Tensor master);
  void Unbind();

  // Records the present value as the shards', unless there is such a record.
  void KeepShared();
  bool has_shared() const { return state_.count(kSharedState) > 0; }
  // The weights without this worker's unsent change.
  const at::Tensor& Shared() const { return has_shared() ? state_.at(kSharedState) : replicas_[0]; }

  // Has any master follow what the program has written to the weight.
  void FollowMaster();

  // Takes the present value for the shards', and returns it in the form that they hold it in.
  at::Tensor Adopt();

  // Each fills outgoing(), and returns false on finding a NaN or an infinity.
  // `gradient` is in host memory, in the plan's type.
  bool EncodeGradient(const at::Tensor& gradient, uint64_t key, int64_t step);
  bool EncodeChange(uint64_t key, bool exactly);

  const std::vector<proto::Segment>& outgoing() const { return outgoing_; }
  void DropOutgoing();
  void ForgetMemory() { state_.erase(kMemoryState); }

  // Once the shards have applied what was outgoing: Advance, then for a downlink
  // BeginReceiving, Receive for each piece and on any thread, and then Finish.
  void Advance();
  void BeginReceiving(bool all_whole);
  void Receive(const proto::Piece& piece);
  void Finish();

  // What a checkpoint needs, and the way back. `own` is the worker's own value.
  TensorMap Save(const at::Tensor& own) const;
  absl::Status Restore(TensorMap state);

 private:
  static constexpr const char* kMemoryState = "memory";

  const at::Tensor& Value() const { return master_.defined() ? master_ : replicas_[0]; }
  // Each returns an array like the tensor, which starts as zeros.
  Reals State(const std::string& name) { return Array(state_[name]); }
  Reals Array(at::Tensor& array) const;
  bool Encode(const Codec& codec, Reals values, const EncodeOptions& options);

  const Plan& plan_;
  const Plan::Tensor& tensor_;
  TensorSpan replicas_;
  at::Tensor master_;

  TensorMap state_;
  // What takes the place of the residual and the velocity, if the step is applied.
  at::Tensor next_residual_;
  at::Tensor next_velocity_;
  std::vector<proto::Segment> outgoing_;
  bool sent_change_ = false;

  // While receiving: the worker's copy of the shards' weights, and its H.
  Reals weights_;
  Reals known_;
  bool in_place_ = false;
  bool borrowed_shared_ = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_EXCHANGED_TENSOR_H_
