#include "cc/optim/rules.h"

#include <array>
#include <cmath>
#include <utility>
#include <variant>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/compression.h"
#include "cc/codec/rule_names.h"
#include "cc/codec/spec_words.h"

namespace gradwire {
namespace {

constexpr std::array<const char*, 5> kKindNames = {"bias", "norm", "embedding", "matrix", "other"};

// The parameters of one recipe.
struct Model {
  std::vector<ParameterFacts> parameters;
  std::vector<std::string> names;
  std::vector<ParameterPlace> places;
  // Their numbers among all.
  std::vector<size_t> numbers;
};

absl::StatusOr<std::vector<bool>> Named(const std::vector<std::string>& patterns,
                                        const Model& model) {
  // A block of DJL's comes as the names of its parameters, which may be thousands.
  absl::flat_hash_map<absl::string_view, size_t> by_name;
  for (size_t i = 0; i < model.names.size(); ++i) by_name[model.names[i]] = i;
  std::vector<bool> named(model.names.size(), patterns.empty());
  for (const std::string& pattern : patterns) {
    if (const auto exact = by_name.find(pattern); exact != by_name.end()) {
      named[exact->second] = true;
      continue;
    }
    GRADWIRE_RETURN_IF_ERROR(CheckPattern("its pattern", pattern, model.names));
    const CodecRule rule{nullptr, pattern};
    for (size_t i = 0; i < named.size(); ++i)
      named[i] = named[i] || rule.Matches(model.names[i], 1);
  }
  return named;
}

absl::StatusOr<std::vector<bool>> MembersOf(const Group& group, const Model& model) {
  GRADWIRE_ASSIGN_OR_RETURN(std::vector<bool> members, Named(group.names, model));
  absl::flat_hash_set<const c10::TensorImpl*> tensors;
  for (const at::Tensor& each : group.tensors) tensors.insert(each.unsafeGetTensorImpl());
  const auto is_listed = [&](const at::Tensor& replica) {
    return tensors.contains(replica.unsafeGetTensorImpl());
  };
  for (size_t i = 0; i < members.size(); ++i) {
    members[i] =
        members[i] &&
        (group.kinds.empty() || absl::c_linear_search(group.kinds, model.places[i].kind)) &&
        (tensors.empty() || absl::c_any_of(model.parameters[i].replicas, is_listed));
  }
  if (absl::c_linear_search(members, true)) return members;
  return Invalid("it matches no parameter. Correct it, or remove it");
}

void LeaveToAdam(const ParameterPlace& place, ParameterRule& rule) {
  const auto* muon = std::get_if<Muon>(&rule.optimizer.algorithm);
  if (muon == nullptr) return;
  // A group that is given Muon knows better which matrix is a head.
  if (place.kind == ParameterKind::kMatrix && (!place.is_head || rule.group >= 0)) {
    rule.optimizer.moment_bits = Optimizer().moment_bits;
    return;
  }
  rule.rate_scale *= muon->adam_rate_scale;
  rule.optimizer.algorithm = TorchAdamW{};
}

// Leaves `sparse_rows` set only if this very parameter is updated so.
void ChooseRows(const ParameterFacts& facts, bool asked, Optimizer& optimizer) {
  optimizer.sparse_rows = facts.IsTable() || (asked && facts.shape.size() == 2);
  optimizer.rowwise &= optimizer.sparse_rows;
  if (!optimizer.sparse_rows) return;
  optimizer.moment_bits = Optimizer().moment_bits;
  optimizer.ema_decay.reset();
}

// `groups` are the numbers of those that the parameter is in.
ParameterRule RuleOf(const Recipe& recipe, absl::Span<const int> groups,
                     const ParameterFacts& facts, const ParameterPlace& place) {
  Group settings;
  ParameterRule rule;
  for (const int number : groups) {
    const Group& group = recipe.groups[number];
    if (!settings.optimizer && group.optimizer) rule.group = number;
    if (!settings.optimizer) settings.optimizer = group.optimizer;
    if (!settings.rate_scale) settings.rate_scale = group.rate_scale;
    if (!settings.weight_decay) settings.weight_decay = group.weight_decay;
    if (!settings.codec) settings.codec = group.codec;
    if (!settings.sparse_rows) settings.sparse_rows = group.sparse_rows;
  }
  Optimizer& optimizer = rule.optimizer = settings.optimizer.value_or(recipe.optimizer);
  optimizer.weight_decay = settings.weight_decay.value_or(optimizer.weight_decay);
  optimizer.rescale = recipe.optimizer.rescale;
  optimizer.begin_count = recipe.optimizer.begin_count;
  if (!optimizer.ema_decay) optimizer.ema_decay = recipe.optimizer.ema_decay;
  rule.rate_scale = settings.rate_scale.value_or(1) *
                    std::pow(recipe.layer_decay.value_or(1), place.layers_above);
  rule.codec = settings.codec.value_or("");
  rule.kind = place.kind;
  LeaveToAdam(place, rule);
  const bool for_embeddings =
      recipe.optimizer.sparse_rows || optimizer.sparse_rows || optimizer.rowwise;
  ChooseRows(
      facts,
      settings.sparse_rows.value_or(for_embeddings && rule.kind == ParameterKind::kEmbedding),
      optimizer);
  return rule;
}

absl::Status AddRules(const Recipe& recipe, int number, Model model,
                      std::vector<ParameterRule>& rules) {
  model.places = FindPlaces(model.parameters);
  std::vector<std::vector<int>> groups(model.names.size());
  for (size_t group = 0; group < recipe.groups.size(); ++group) {
    const absl::StatusOr<std::vector<bool>> members = MembersOf(recipe.groups[group], model);
    if (!members.ok()) return Annotate(absl::StrCat("group ", group + 1), members.status());
    for (size_t i = 0; i < groups.size(); ++i) {
      if ((*members)[i]) groups[i].push_back(static_cast<int>(group));
    }
  }
  for (size_t i = 0; i < groups.size(); ++i) {
    ParameterRule& rule = rules[model.numbers[i]] =
        RuleOf(recipe, groups[i], model.parameters[i], model.places[i]);
    rule.recipe = number;
    if (rule.optimizer.sparse_rows)
      GRADWIRE_RETURN_IF_ERROR(AboutParameter(model.names[i], rule.optimizer.CheckTakesRows()));
  }
  const auto has_rows = [&](size_t each) { return rules[each].optimizer.sparse_rows; };
  if (recipe.optimizer.sparse_rows && absl::c_none_of(model.numbers, has_rows)) {
    return Invalid(
        "it asks for sparse rows, but no parameter is known as an embedding. Name them "
        "in a group");
  }
  return absl::OkStatus();
}

// Of several recipes, returns the one with the longest name that starts the parameter's.
const Recipe* RecipeOf(absl::string_view name, absl::Span<const Recipe> recipes) {
  if (recipes.size() == 1) return recipes.data();
  const Recipe* found = nullptr;
  for (const Recipe& each : recipes) {
    if ((absl::StartsWith(name, each.name + ".") || absl::StartsWith(name, each.name + "_")) &&
        (found == nullptr || each.name.size() > found->name.size()))
      found = &each;
  }
  return found;
}

absl::Status AboutRecipe(const Recipe& recipe, const absl::Status& status) {
  return recipe.name.empty() ? status : Annotate("optimizer " + Quoted(recipe.name), status);
}

}  // namespace

absl::Status CheckRecipes(absl::Span<const Recipe> recipes) {
  if (recipes.empty()) return Invalid("a run needs at least one optimizer");
  absl::flat_hash_set<std::string> names;
  for (const Recipe& each : recipes) {
    GRADWIRE_RETURN_IF_ERROR(AboutRecipe(each, each.Validate()));
    if (recipes.size() > 1 && (each.name.empty() || !names.insert(each.name).second))
      return Invalid("each of several optimizers needs a name of its own");
    if (each.optimizer.rescale != recipes[0].optimizer.rescale ||
        each.optimizer.begin_count != recipes[0].optimizer.begin_count)
      return Invalid("the optimizers of one run must have the same rescaling and first count");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<ParameterRule>> FindRules(absl::Span<const Recipe> recipes,
                                                     absl::Span<const ParameterFacts> parameters) {
  GRADWIRE_RETURN_IF_ERROR(CheckRecipes(recipes));
  std::vector<Model> models(recipes.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Recipe* recipe = RecipeOf(parameters[i].name, recipes);
    if (recipe == nullptr) {
      return AboutParameter(parameters[i].name,
                            Invalid("its name must start with that of an optimizer, and a dot"));
    }
    Model& model = models[recipe - recipes.data()];
    ParameterFacts& own = model.parameters.emplace_back(parameters[i]);
    if (recipes.size() > 1) own.name.erase(0, recipe->name.size() + 1);
    model.names.push_back(own.name);
    model.numbers.push_back(i);
  }
  std::vector<ParameterRule> rules(parameters.size());
  for (size_t i = 0; i < recipes.size(); ++i) {
    if (recipes.size() > 1 && models[i].names.empty())
      return AboutRecipe(recipes[i], Invalid("no parameter's name starts with its own"));
    GRADWIRE_RETURN_IF_ERROR(AboutRecipe(
        recipes[i], AddRules(recipes[i], static_cast<int>(i), std::move(models[i]), rules)));
  }
  return rules;
}

std::string DescribeRules(absl::Span<const ParameterFacts> parameters,
                          absl::Span<const ParameterRule> rules) {
  constexpr absl::string_view kRow = "%-10s %-17s %-9s %-9s %-10s %s\n";
  std::string table =
      absl::StrFormat(kRow, "kind", "optimizer", "rate", "decay", "codec", "parameter");
  for (size_t i = 0; i < rules.size(); ++i) {
    const auto& [optimizer, rate_scale, codec, kind, recipe, group] = rules[i];
    std::string bits =
        optimizer.moment_bits == 32 ? "" : absl::StrCat(", ", optimizer.moment_bits, "b");
    if (optimizer.sparse_rows) bits = optimizer.rowwise ? ", rowwise" : ", rows";
    absl::StrAppendFormat(
        &table, kRow, kKindNames[static_cast<size_t>(kind)], absl::StrCat(optimizer.Name(), bits),
        absl::StrFormat("x%.3g", rate_scale), absl::StrFormat("%.3g", optimizer.weight_decay),
        codec.empty() ? "-" : NormalizeSpec(codec), absl::Utf8SafeCHexEscape(parameters[i].name));
  }
  return table;
}

}  // namespace gradwire
