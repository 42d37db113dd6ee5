#ifndef GRADWIRE_CC_WORKER_STEP_BOUNDARY_H_
#define GRADWIRE_CC_WORKER_STEP_BOUNDARY_H_

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <map>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// A copy of what a forward pass changes, buffers and random state, as it was at
// the end of the last step. The functions throw what ATen throws.
// Not safe for concurrent use.
class StepBoundary {
 public:
  // Makes Mark copy the default generator of `device` too, if it has one.
  void WatchGenerator(at::Device device);

  // Copies `buffers` and the generators' states. Keeps no reference to a buffer.
  void Mark(TensorSpan buffers);

  // Returns the marked copy of `tensor`, or `tensor` itself if there is none.
  at::Tensor AsMarked(const at::Tensor& tensor) const;

  // The marked states, by device.
  const TensorMap& random() const { return random_; }

  // Gives the generators these states, which are named as in random().
  void SetGenerators(const TensorMap& states);

 private:
  // The keys are only compared; their tensors may be gone.
  absl::flat_hash_map<const c10::TensorImpl*, at::Tensor> copies_;
  std::map<std::string, at::Generator> generators_;
  TensorMap random_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_STEP_BOUNDARY_H_
