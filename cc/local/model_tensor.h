#ifndef GRADWIRE_CC_LOCAL_MODEL_TENSOR_H_
#define GRADWIRE_CC_LOCAL_MODEL_TENSOR_H_

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "cc/local/push.h"

namespace gradwire {

// A parameter, frozen or not, or a buffer.
struct ModelTensor {
  bool trains() const { return id && replicas[0].requires_grad(); }
  // Java can make a running mean train, and it is then a parameter in all but being put back.
  bool is_parameter() const { return !is_buffer || trains(); }

  std::string name;
  // The first is saved, and all are restored.
  std::vector<at::Tensor> replicas;
  // Unset if it can never train.
  std::optional<ParameterId> id;
  // Whether the forward pass changes it. In Java such a tensor has an id too.
  bool is_buffer = false;
};

using ModelSpan = absl::Span<const ModelTensor>;

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_MODEL_TENSOR_H_
