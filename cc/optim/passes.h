#ifndef GRADWIRE_CC_OPTIM_PASSES_H_
#define GRADWIRE_CC_OPTIM_PASSES_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cc/optim/aten_pass.h"
#include "cc/optim/kernel_pass.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/parameter_state.h"
#include "cc/optim/row_pass.h"
#include "cc/optim/simd_pass.h"
#include "cc/optim/tensor_pass.h"
#include "cc/optim/update.h"
#include "cc/tensor/square_sums.h"

namespace gradwire {

// One optimizer's part in a step. It gives each parameter to the fastest pass that can take it, and
// moves the averages of the weights. The functions throw what the passes throw.
// Not safe for concurrent use.
class Passes {
 public:
  // `optimizer` must be valid.
  explicit Passes(const Optimizer& optimizer);

  const Optimizer& optimizer() const { return optimizer_; }

  // Whether it sums, writes and clears every replica of `update` by itself.
  bool Fuses(const Update& update) {
    return !is_whole_ &&
           (SimdPass::Takes(update) || (!has_small_moments_ && kernel_.Takes(update)));
  }

  // Forgets what was added, and makes room as SimdPass does.
  void Reset(size_t tensors = 0);

  // Adds one that it Fuses, that AtenPass takes or that has rows, to update number `count`. `state`
  // must have been placed. Returns whether StartSquareSums measures its gradient, under `position`.
  bool Add(const Update& update, const ParameterState& state, int64_t count, size_t position);

  std::vector<SquareSums::Started> StartSquareSums() { return kernel_.StartSquareSums(); }

  // As in AtenPass.
  void CheckRoom() const;

  // Applies that update, with the gradients multiplied by `factor`. Its rates have this pace.
  void Run(int64_t count, double factor, const Gate& gate, double pace);

 private:
  const Optimizer optimizer_;
  const bool is_whole_;
  const bool has_small_moments_;
  SimdPass simd_;
  KernelPass kernel_;
  AtenPass aten_;
  TensorPass tensors_;
  RowPass rows_;
  AtenPass averages_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_PASSES_H_
