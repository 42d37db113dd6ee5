#ifndef GRADWIRE_CC_OPTIM_RECIPE_H_
#define GRADWIRE_CC_OPTIM_RECIPE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "cc/optim/optimizer.h"

namespace gradwire {

// What a parameter is for, as its name and its shape tell. A norm's bias counts as kNorm, and a
// convolution as kMatrix.
enum class ParameterKind : uint8_t { kBias, kNorm, kEmbedding, kMatrix, kOther };

// Some of a model's parameters, and how they differ from the rest. A member must meet each of the
// three lists that is not empty.
struct Group {
  // Patterns, in which * stands for any text. Case and spaces do not matter.
  std::vector<std::string> names;
  std::vector<ParameterKind> kinds;
  std::vector<at::Tensor> tensors;

  // It has the `rescale` and the `begin_count` of the recipe's, and its `ema_decay` if it has none.
  std::optional<Optimizer> optimizer;
  // Multiplies the learning rate.
  std::optional<double> rate_scale;
  // In place of the optimizer's.
  std::optional<double> weight_decay;
  // A spec such as "topk:0.01", for what workers send in a run that compresses or has a cluster.
  std::optional<std::string> codec;
  // Whether those with two dimensions are updated by rows, whatever their kind; see Optimizer.
  std::optional<bool> sparse_rows;
};

// An optimizer, with exceptions for groups of parameters. A parameter may be in several. It takes
// each setting from the first of them that has one.
//
//   Recipe recipe(adam_w);
//   recipe.AddKinds({ParameterKind::kBias, ParameterKind::kNorm}).weight_decay = 0;
//   recipe.AddNames("encoder.*").rate_scale = 0.1;
struct Recipe {
  explicit Recipe(const Optimizer& usual, std::string own_name = "")
      : optimizer(usual), name(std::move(own_name)) {}

  // Each adds a group, and returns it. That reference lasts until the next is added.
  Group& AddNames(std::string pattern) { return groups.emplace_back(Group{{std::move(pattern)}}); }
  Group& AddKinds(std::vector<ParameterKind> kinds) {
    return groups.emplace_back(Group{{}, std::move(kinds)});
  }
  Group& AddTensors(std::vector<at::Tensor> tensors) {
    return groups.emplace_back(Group{{}, {}, std::move(tensors)});
  }

  // Returns InvalidArgument, naming the setting and its group, if one is out of range.
  absl::Status Validate() const;

  Optimizer optimizer;
  // Where a run has several: it trains the parameters whose names start with this and . or _.
  std::string name;
  std::vector<Group> groups;
  // Gives each layer so much of the rate of the one above it. The last has all of it.
  std::optional<double> layer_decay;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_RECIPE_H_
