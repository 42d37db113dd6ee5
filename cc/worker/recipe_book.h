#ifndef GRADWIRE_CC_WORKER_RECIPE_BOOK_H_
#define GRADWIRE_CC_WORKER_RECIPE_BOOK_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/local/local.h"
#include "cc/local/model_tensor.h"
#include "cc/optim/recipe.h"
#include "cc/optim/rules.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {

// The recipes of a C++ program: which parameters each trains and, if there are several, how many
// updates each has made. Not safe for concurrent use.
class RecipeBook {
 public:
  // CheckRecipes must have accepted them.
  explicit RecipeBook(std::vector<Recipe> recipes);

  // Gives `local` the rules of the model, if that has grown. It fails as FindRules does.
  absl::Status Follow(ModelSpan model, Local& local);
  // These two are of the model that it last followed.
  std::string Describe() const { return DescribeRules(parameters_, rules_); }
  int RecipeOf(ParameterId id) const { return rules_[id].recipe; }

  // Returns the number of the recipe that a step is for. The only one need not be named.
  absl::StatusOr<int> Find(std::optional<absl::string_view> name) const;
  bool IsLast(int recipe) const { return recipe + 1 == static_cast<int>(recipes_.size()); }

  // Returns a recipe's count, given that of the run's last update, and sets it.
  int64_t CountOf(int recipe, int64_t last) const {
    return recipes_.size() == 1 ? last : counts_[recipe];
  }
  void SetCount(int recipe, int64_t count) { counts_[recipe] = count; }

  void Save(proto::RunState& state) const;
  void Restore(const proto::RunState& state);

 private:
  absl::Status CheckApart(ModelSpan model) const;

  const std::vector<Recipe> recipes_;
  std::vector<int64_t> counts_;
  size_t followed_ = 0;
  // By id.
  std::vector<ParameterFacts> parameters_;
  std::vector<ParameterRule> rules_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_RECIPE_BOOK_H_
