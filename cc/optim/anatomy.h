// What the names and shapes of a model's parameters tell, whether it is PyTorch's or DJL's.

#ifndef GRADWIRE_CC_OPTIM_ANATOMY_H_
#define GRADWIRE_CC_OPTIM_ANATOMY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "cc/optim/recipe.h"

namespace gradwire {

// One parameter, as its model describes it.
struct ParameterFacts {
  // The parameter that stands for a table has its width, and no rows.
  bool IsTable() const { return shape.size() == 2 && shape[0] == 0 && shape[1] > 0; }

  std::string name;
  std::vector<int64_t> shape;
  // If the model knows.
  std::optional<ParameterKind> kind;
  // What Group::tensors knows it by.
  std::vector<at::Tensor> replicas;
};

// Its place in the model.
struct ParameterPlace {
  ParameterKind kind;
  // Whether it is a matrix that makes the model's output.
  bool is_head = false;
  int layers_above = 0;
};

// `parameters` are all of a model's, in its own order.
std::vector<ParameterPlace> FindPlaces(absl::Span<const ParameterFacts> parameters);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_ANATOMY_H_
