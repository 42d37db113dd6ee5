// Works out, from recipes, how each parameter of a model is trained.

#ifndef GRADWIRE_CC_OPTIM_RULES_H_
#define GRADWIRE_CC_OPTIM_RULES_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/optim/anatomy.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/recipe.h"

namespace gradwire {

// How one parameter is trained.
struct ParameterRule {
  Optimizer optimizer;
  double rate_scale = 1;
  // Empty if it has none of its own.
  std::string codec;
  ParameterKind kind = ParameterKind::kOther;
  // The number of its recipe, and of the group there whose optimizer it has, or else -1.
  int recipe = 0;
  int group = -1;
};

// Returns InvalidArgument unless each is valid, and they can share a run.
absl::Status CheckRecipes(absl::Span<const Recipe> recipes);

// Returns a rule for each of a model's parameters, which come in its own order. It fails as
// CheckRecipes does, and with InvalidArgument for a recipe, a group or a pattern that matches no
// parameter, or a parameter that is in none of several recipes.
absl::StatusOr<std::vector<ParameterRule>> FindRules(absl::Span<const Recipe> recipes,
                                                     absl::Span<const ParameterFacts> parameters);

// Returns a table for people, with a line for each parameter.
std::string DescribeRules(absl::Span<const ParameterFacts> parameters,
                          absl::Span<const ParameterRule> rules);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_RULES_H_
