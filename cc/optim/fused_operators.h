#ifndef GRADWIRE_CC_OPTIM_FUSED_OPERATORS_H_
#define GRADWIRE_CC_OPTIM_FUSED_OPERATORS_H_

#include <ATen/core/Tensor.h>

#include <vector>

#include "cc/optim/optimizer.h"
#include "cc/optim/update.h"

namespace gradwire {

// The tensors of many parameters. All have one type and device, and those of one parameter are laid
// alike.
struct Operands {
  std::vector<at::Tensor> gradients;
  std::vector<at::Tensor> weights;
  // By the kind of state, and then by parameter.
  std::vector<std::vector<at::Tensor>> state;
};

// Whether one of ATen's fused operators computes this optimizer, in float32.
bool HasFusedOperator(const Optimizer& optimizer);

// Runs that operator, which may overwrite the gradients. `gate` must be on the same device. Throws
// what ATen throws.
void RunFusedOperator(const Optimizer& optimizer, const StepSettings& step, const Gate& gate,
                      const Operands& operands);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_FUSED_OPERATORS_H_
