#ifndef GRADWIRE_CC_OPTIM_PARAMETER_STATE_H_
#define GRADWIRE_CC_OPTIM_PARAMETER_STATE_H_

#include <ATen/core/DimVector.h>
#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/simd_pass.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// What an optimizer keeps for one parameter. Each function must be given the same optimizer, and
// throws what ATen throws. Not safe for concurrent use.
class ParameterState {
 public:
  // It has nothing until Place.
  ParameterState() = default;
  // Takes over `state`, which Check has accepted. It converts moments of another width.
  ParameterState(const Optimizer& optimizer, const at::Tensor& weight, const TensorMap& state);

  // Returns InvalidArgument unless `state` is what Named may return for a parameter like `weight`.
  static absl::Status Check(const Optimizer& optimizer, const at::Tensor& weight,
                            const TensorMap& state);

  // Returns InvalidArgument if it was made for another shape or type.
  absl::Status CheckFits(const at::Tensor& weight) const;

  // Makes what is missing, and has it all follow the weight to another device or layout. Without
  // `keeps_ema` it makes no average.
  void Place(const Optimizer& optimizer, const at::Tensor& weight, bool keeps_ema);

  // Returns the live tensors, by the names in Optimizer::State and the two that follow that.
  TensorMap Named(const Optimizer& optimizer) const;

  bool empty() const { return !type_; }
  TensorSpan arrays() const { return arrays_; }
  // The float32 copy of a narrower weight.
  const at::Tensor& master() const { return master_; }
  const at::Tensor& ema() const { return ema_; }
  // For a weight on the host. They are kept so that a step need not read the tensors' headers,
  // which are seldom in the cache.
  const StateAddresses& addresses() const { return addresses_; }

 private:
  bool IsLaidFor(const at::Tensor& weight) const;

  // Unset until there is anything.
  std::optional<at::ScalarType> type_;
  at::DimVector shape_;
  // Unset until it is placed.
  std::optional<at::Device> device_;
  bool keeps_ema_ = false;
  std::vector<at::Tensor> arrays_;
  at::Tensor master_;
  at::Tensor ema_;
  StateAddresses addresses_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_PARAMETER_STATE_H_
