#ifndef GRADWIRE_CC_ALGORITHM_WORKER_END_H_
#define GRADWIRE_CC_ALGORITHM_WORKER_END_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "cc/plan/plan.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/tensor_map.h"
#include "proto/cluster.pb.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// A worker's end of one tensor's traffic: what it sends, what it keeps meanwhile, and what it makes
// of the answer. Encoding commits nothing, so a step that is refused or lost leaves both ends as
// they were. The functions throw what ATen throws. Not safe for concurrent use, except for Receive.
class WorkerEnd {
 public:
  // What one push is made from.
  struct Input {
    const proto::Position& position;
    uint32_t rank;
    // It is undefined unless the tensor trains in this step and the shards run the optimizer. It is
    // in host memory and in the plan's type, unless the end EncodesOnDevice.
    const at::Tensor& gradient;
    // The values of what WantsOnHost has returned, in host memory.
    const at::Tensor& own;
    // If this is the exchange that ends training, its codec.
    const Codec* settles;
    // If the parameter is updated by rows: those that `gradient` has, in order and in host memory.
    const at::Tensor& rows;
  };

  // `plan` must outlive this.
  WorkerEnd(const Plan& plan, uint32_t number)
      : plan_(plan), number_(number), tensor_(plan.tensors[number]) {}
  virtual ~WorkerEnd() = default;

  // Whether `values` have the shape and type of the plan.
  bool Fits(const at::Tensor& values) const {
    return values.layout() == at::kStrided && values.scalar_type() == tensor_.own_type &&
           values.sizes().equals(tensor_.shape);
  }
  // Lends it the model's tensors, which every function below needs, or none to take them back.
  // `master` is the optimizer's float32 copy of a narrower weight, if the worker has one.
  virtual void Bind(TensorSpan replicas, const at::Tensor& master) = 0;

  // Comes before the worker's own optimizer, or its program, may move the tensor.
  virtual void BeforeChange() {}
  // Whether it keeps its arrays on the tensor's device, and has only compressed values leave that.
  virtual bool EncodesOnDevice() const { return false; }

  // Returns any tensor of the model that Encode must read on the host. All are fetched together.
  virtual at::Tensor WantsOnHost() const { return {}; }

  // Fills `outgoing`, which is empty before, with nothing or with a segment for each part, of
  // which those with no bytes are not sent. Returns
  // false on finding a NaN or an infinity.
  virtual bool Encode(const Input& input) = 0;
  // Commits the last Encode, once the shards have applied it.
  virtual void Advance() {}
  // Forgets what Terms::restarts_with_view speaks of.
  virtual void Restart() {}

  // To take the shards' answer: BeginReceiving, Receive for each piece and on any thread, and then
  // Merge. That gives the model its values, or adds them to `later`.
  virtual void BeginReceiving(bool all_whole) = 0;
  virtual void Receive(const proto::Piece& piece) = 0;
  virtual void Merge(std::vector<Assignment>& later) = 0;

  // For an exchange with a delay. Depart records what Encode is to send, which may be called at any
  // time after that. Merge then leaves the model alone, and MergeLate brings it the result.
  virtual void Depart() {}
  virtual void MergeLate(std::vector<Assignment>& /*later*/) {}

  // What the shards hold, as far as this worker knows.
  virtual at::Tensor Shared() const = 0;
  // Whether the next push would carry what the program writes to the tensor.
  virtual bool CarriesWrites() const { return false; }
  // Has any master follow what the program has written.
  virtual void FollowMaster() {}
  // Takes the present value for the shards', and returns it.
  virtual at::Tensor Adopt() { return Shared(); }

  // What a checkpoint needs beside the worker's `own` value, and the way back, once the model has
  // the checkpoint's values. With no `state`, it starts again.
  virtual TensorMap Save(const at::Tensor& own) const = 0;
  virtual absl::Status Restore(TensorMap state) = 0;

  std::vector<proto::Segment> outgoing;

 protected:
  const Plan& plan_;
  const uint32_t number_;
  const Plan::Tensor& tensor_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_WORKER_END_H_
