#ifndef GRADWIRE_CC_OPTIM_ATEN_PASS_H_
#define GRADWIRE_CC_OPTIM_ATEN_PASS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "cc/optim/fused_operators.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/update.h"
#include "cc/tensor/kinds.h"

namespace gradwire {

// Updates many parameters with ATen operators, each on its own device, and never waits for one. Off
// the CPU it uses a fused operator if there is one. Its temporaries are a few buckets at most.
// Not safe for concurrent use.
class AtenPass {
 public:
  // For this optimizer, whatever its `rescale`.
  explicit AtenPass(const Optimizer& optimizer) : can_fuse_(HasFusedOperator(optimizer)) {}

  // Whether `update` has one weight, one dense gradient on the same device in the weight's type or
  // its ComputeType, and nothing to clear.
  static bool Takes(const Update& update);

  // Forgets what was added.
  void Reset() { groups_.clear(); }

  // Adds an update that Takes accepts. A weight narrower than float32 needs a float32 `master`,
  // which keeps the digits that the weight has no room for. The tensors of `state` are laid alike.
  void Add(const Update& update, TensorSpan state, const at::Tensor& master);

  // Throws, as ATen does, if a device has no room now for the temporaries of Run.
  void CheckRoom() const;

  // Applies update number `count` to all that was added. Throws what ATen does.
  void Run(const Optimizer& optimizer, int64_t count, const Gate& gate) const;

 private:
  // As many parameters, or pieces of them, as the operators are given at once.
  struct Batch : Operands {
    std::vector<at::Tensor> masters;
    int64_t elements = 0;
  };

  // What the parameters of a batch share.
  struct Kind {
    auto Tie() const {
      return std::tie(device_type, index, type, rate, copies_gradients, copies_weights);
    }
    bool operator<(const Kind& other) const { return Tie() < other.Tie(); }
    at::Device device() const { return {device_type, index}; }

    at::DeviceType device_type;
    at::DeviceIndex index;
    at::ScalarType type;
    double rate;
    // Whether the operators need these in a Bucket: for its type, its layout, or to overwrite it.
    bool copies_gradients;
    bool copies_weights;
  };

  bool Fuses(const Kind& kind) const {
    return can_fuse_ && kind.device_type != at::kCPU && kind.type != at::kDouble;
  }

  bool HasTemporaries(const Kind& kind) const {
    return !Fuses(kind) || kind.copies_gradients || kind.copies_weights;
  }

  const bool can_fuse_;
  std::map<Kind, std::vector<Batch>> groups_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_ATEN_PASS_H_
