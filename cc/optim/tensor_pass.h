#ifndef GRADWIRE_CC_OPTIM_TENSOR_PASS_H_
#define GRADWIRE_CC_OPTIM_TENSOR_PASS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "cc/optim/optimizer.h"
#include "cc/optim/update.h"
#include "cc/tensor/kinds.h"

namespace gradwire {

// Updates one parameter at a time, for what has more to it than a formula: an optimizer that needs
// whole tensors, and small moments that SimdPass cannot reach. Its temporaries are a few copies of
// one parameter. Its functions are as in AtenPass. Not safe for concurrent use.
class TensorPass {
 public:
  void Reset() { jobs_.clear(); }
  void Add(const Update& update, TensorSpan state, const at::Tensor& master);
  void CheckRoom() const;
  void Run(const Optimizer& optimizer, int64_t count, const Gate& gate) const;

 private:
  struct Job {
    double rate;
    at::Tensor gradient;
    at::Tensor weight;
    std::vector<at::Tensor> state;
    at::Tensor master;
  };

  static void RunWhole(const Optimizer& optimizer, int64_t count, const Gate& gate, const Job& job);
  static void RunSmall(const Optimizer& optimizer, int64_t count, const Gate& gate, Job job);
  static void RunFormula(const Optimizer& optimizer, int64_t count, const Gate& gate,
                         const Job& job);

  std::vector<Job> jobs_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_TENSOR_PASS_H_
