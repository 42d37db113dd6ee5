#ifndef GRADWIRE_CC_ALGORITHM_PARAMETER_WORKER_END_H_
#define GRADWIRE_CC_ALGORITHM_PARAMETER_WORKER_END_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cc/algorithm/arrival.h"
#include "cc/algorithm/worker_end.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/codec.h"
#include "cc/codec/device_encoding.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/tensor_map.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// A worker's end of one parameter's traffic. It sends the gradient through the rule's codec, and
// takes every kind of downlink. Other algorithms override what they send.
class ParameterWorkerEnd : public WorkerEnd {
 public:
  using WorkerEnd::WorkerEnd;

  void Bind(TensorSpan replicas, const at::Tensor& master) override;
  bool EncodesOnDevice() const override { return !home_.is_cpu(); }
  bool Encode(const Input& input) override;
  void Advance() override;
  void BeginReceiving(bool all_whole) override;
  void Receive(const proto::Piece& piece) override;
  void Merge(std::vector<Assignment>& later) override;
  at::Tensor Shared() const override {
    return has_shared() ? state_.at(kSharedState) : replicas_[0];
  }
  void FollowMaster() override;
  at::Tensor Adopt() override;
  TensorMap Save(const at::Tensor& own) const override;
  absl::Status Restore(TensorMap state) override;

 protected:
  // Does Encode for a worker that has a gradient, and takes part in this step.
  virtual bool EncodeGradient(const Input& input);
  // Does Merge, once every piece is in its copy of the shards' weights.
  virtual void Follow(const at::Tensor& shared, std::vector<Assignment>& later) {
    Give(shared, later);
  }
  // Fills `outgoing`, and returns as Encode does.
  virtual bool Send(const Codec& codec, const at::Tensor& values,
                    const TensorEncodeOptions& options);

  // Has the model, and any master, take these values now or `later`.
  void Give(const at::Tensor& values, std::vector<Assignment>& later);

  const at::Tensor& Value() const { return master_.defined() ? master_ : replicas_[0]; }
  bool has_shared() const { return state_.count(kSharedState) > 0; }
  // Records the present value as the shards', unless there is such a record.
  void KeepShared();
  // Each returns an array like the tensor, as in arrays.h, which starts as zeros.
  const at::Tensor& State(const std::string& name) { return Array(state_[name]); }
  const at::Tensor& Array(at::Tensor& array) const;

  uint64_t KeyFor(const Input& input) const;
  // With that key and, under error feedback, the residual.
  TensorEncodeOptions OptionsFor(const Input& input);

  // What checkpoints hold, by name.
  TensorMap state_;
  // It takes the place of the residual, if the step is applied.
  at::Tensor next_residual_;

 private:
  at::Tensor NewArray() const;

  TensorSpan replicas_;
  at::Tensor master_;
  // Where the arrays are.
  at::Device home_ = at::kCPU;
  std::optional<Arrival> arrival_;
  bool borrowed_shared_ = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_PARAMETER_WORKER_END_H_
