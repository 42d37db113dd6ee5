#ifndef GRADWIRE_CC_LOCAL_MODEL_TIES_H_
#define GRADWIRE_CC_LOCAL_MODEL_TIES_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cc/local/model_tensor.h"

namespace gradwire {

// The tensors of a model that lie in a parameter's memory, and so have no value of their own. Each
// has the name of that parameter if both are the same view.
using ModelTies = std::map<std::string, std::optional<std::string>>;

// Of several parameters that are the same view, the first that trains has the value, as in a step.
// Buffers that share memory only with each other are not tied: a forward pass may part them.
ModelTies FindTies(ModelSpan model);

// Returns the model's buffers, less the sound ones that lie in a parameter's memory. To put those
// back would undo what the program has written to the parameter. Names need not be unique.
std::vector<ModelTensor> BuffersToPutBack(ModelSpan model);

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_MODEL_TIES_H_
