#ifndef GRADWIRE_CC_WORKER_LOAN_H_
#define GRADWIRE_CC_WORKER_LOAN_H_

#include <string>
#include <vector>

#include "cc/local/model_tensor.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// Gives a model other values for a while, unseen by autograd, and keeps its own meanwhile. It holds
// none of the model's tensors. The functions throw what ATen throws.
class Loan {
 public:
  // `values` are by name, and may be of any type and device. One of another shape is passed over.
  Loan(const TensorMap& values, ModelSpan model);

  // Returns the model as it would be with no loan, for a checkpoint.
  std::vector<ModelTensor> Own(ModelSpan model) const;
  // The buffers that lie in a parameter's memory, as those of Own need not.
  const std::vector<std::string>& views() const { return views_; }

  // Gives the model its own values again.
  void TakeBack(ModelSpan model) const;

 private:
  TensorMap own_;
  std::vector<std::string> views_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_LOAN_H_
