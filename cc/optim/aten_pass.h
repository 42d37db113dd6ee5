#ifndef GRADWIRE_CC_OPTIM_ATEN_PASS_H_
#define GRADWIRE_CC_OPTIM_ATEN_PASS_H_

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "cc/optim/optimizer.h"
#include "cc/optim/tensor_batch.h"
#include "cc/optim/update.h"

namespace gradwire {

// Updates many parameters with ATen operators, each on its own device.
// Not safe for concurrent use.
class AtenPass {
 public:
  // Whether `update` has one weight, one dense gradient on the same device in
  // the weight's ComputeType, and nothing to clear.
  static bool Takes(const Update& update);

  // Forgets what was added.
  void Reset() { groups_.clear(); }

  // Adds an update that Takes accepts. A weight narrower than float32 needs a
  // float32 `master`, which keeps the digits that the weight has no room for.
  void Add(const Update& update, TensorSpan state, const at::Tensor& master);

  // Throws, as ATen does, if a device has no room now for the temporaries of Run.
  void CheckRoom() const;

  // Applies update number `count` to all that was added. Throws what ATen does.
  void Run(const Optimizer& optimizer, int64_t count);

 private:
  // As many parameters as the operators are given at once.
  struct Batch {
    TensorBatch gradients;
    TensorBatch weights;
    TensorBatch masters;
    std::vector<TensorBatch> state;
    int64_t elements = 0;
  };

  // What the parameters of a batch share: device, type and rate.
  using Key = std::tuple<at::DeviceType, at::DeviceIndex, at::ScalarType, double>;

  std::map<Key, std::vector<Batch>> groups_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_ATEN_PASS_H_
