#include "cc/worker/recipe_book.h"

#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/local/model_ties.h"

namespace gradwire {

RecipeBook::RecipeBook(std::vector<Recipe> recipes)
    : recipes_(std::move(recipes)), counts_(recipes_.size(), recipes_[0].optimizer.begin_count) {}

absl::Status RecipeBook::Follow(ModelSpan model, Local& local) {
  if (followed_ == model.size()) return absl::OkStatus();
  std::vector<ParameterId> ids;
  std::vector<ParameterFacts> parameters;
  for (const auto& [name, replicas, id, is_buffer] : model) {
    if (!id) continue;
    ids.push_back(*id);
    parameters.push_back({name, replicas[0].sizes().vec(), std::nullopt, replicas});
  }
  GRADWIRE_ASSIGN_OR_RETURN(rules_, local.Follow(recipes_, ids, parameters));
  GRADWIRE_RETURN_IF_ERROR(CheckApart(model));
  // The run tells by their references whether the program still has them.
  for (ParameterFacts& each : parameters) each.replicas.clear();
  parameters_ = std::move(parameters);
  followed_ = model.size();
  return absl::OkStatus();
}

absl::Status RecipeBook::CheckApart(ModelSpan model) const {
  if (recipes_.size() == 1) return absl::OkStatus();
  std::map<std::string, int> recipes;
  for (const auto& [name, replicas, id, is_buffer] : model) {
    if (id) recipes[name] = RecipeOf(*id);
  }
  for (const auto& [name, owner] : FindTies(model)) {
    if (!owner || recipes.count(name) == 0 || recipes[name] == recipes[*owner]) continue;
    return AboutParameter(
        name, Invalid("it is also ", Quoted(*owner), ", and two optimizers cannot share a weight"));
  }
  return absl::OkStatus();
}

absl::StatusOr<int> RecipeBook::Find(std::optional<absl::string_view> name) const {
  if (!name && recipes_.size() == 1) return 0;
  std::string names;
  for (size_t i = 0; i < recipes_.size(); ++i) {
    if (recipes_[i].name == name) return static_cast<int>(i);
    absl::StrAppend(&names, i == 0 ? "" : ", ", Quoted(recipes_[i].name));
  }
  return Invalid(name ? "no optimizer is named " + Quoted(*name) : "a step must name its optimizer",
                 ". This run has ", names);
}

void RecipeBook::Save(proto::RunState& state) const {
  for (size_t i = 0; recipes_.size() > 1 && i < recipes_.size(); ++i)
    (*state.mutable_parameter_counts())[recipes_[i].name] = counts_[i];
}

void RecipeBook::Restore(const proto::RunState& state) {
  for (size_t i = 0; i < recipes_.size(); ++i) {
    const auto found = state.parameter_counts().find(recipes_[i].name);
    counts_[i] = found == state.parameter_counts().end() ? state.update_count() : found->second;
  }
}

}  // namespace gradwire
