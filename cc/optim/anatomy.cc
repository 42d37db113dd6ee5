#include "cc/optim/anatomy.h"

#include <algorithm>
#include <initializer_list>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace gradwire {
namespace {

using Words = std::initializer_list<absl::string_view>;

bool HasAny(absl::string_view text, Words words) {
  return absl::c_any_of(words, [&](auto word) { return absl::StrContains(text, word); });
}

bool EndsInAny(absl::string_view text, Words words) {
  return absl::c_any_of(words, [&](auto word) { return absl::EndsWith(text, word); });
}

// A name in lower case, cut into the modules that lead to a parameter, and its own name. PyTorch
// joins those with dots, and DJL with underscores.
struct Path {
  explicit Path(absl::string_view name)
      : is_dotted(absl::StrContains(name, '.')),
        modules(absl::StrSplit(absl::AsciiStrToLower(name), is_dotted ? '.' : '_')),
        own(modules.back()) {
    modules.pop_back();
  }

  std::string Through(size_t count) const {
    return absl::StrJoin(absl::MakeSpan(modules).subspan(0, count), ".");
  }
  std::string Module() const { return Through(modules.size()); }
  std::string Owner() const { return modules.empty() ? "" : modules.back(); }

  // The start that it shares with the rest of its layer, if that has a number.
  std::optional<std::string> NumberedLayer() const {
    const auto is_layer = [this](const std::string& module) {
      if (module.empty() || !absl::ascii_isdigit(module[0])) return false;
      return is_dotted ? absl::c_all_of(module, absl::ascii_isdigit)
                       : !EndsInAny(module, {"sequentialblock", "bertblock"});
    };
    const auto found = absl::c_find_if(modules, is_layer);
    if (found == modules.end()) return std::nullopt;
    return Through(found - modules.begin() + 1);
  }

  bool is_dotted;
  std::vector<std::string> modules;
  std::string own;
};

// `norms` are the modules whose weight is a vector.
ParameterKind KindOf(const ParameterFacts& facts, const Path& path,
                     const absl::flat_hash_set<std::string>& norms) {
  if (facts.IsTable()) return ParameterKind::kEmbedding;
  if (EndsInAny(path.own, {"gamma", "beta"})) return ParameterKind::kNorm;
  if (facts.shape.size() >= 2) {
    const bool is_table =
        HasAny(absl::StrCat("_", path.Owner(), "_", path.own, "_"),
               {"embed", "_emb_", "_wte_", "_wpe_", "_shared_weight", "_token_", "_bias_"});
    return is_table && facts.shape.size() <= 3 ? ParameterKind::kEmbedding : ParameterKind::kMatrix;
  }
  if (HasAny(path.is_dotted ? path.own : absl::AsciiStrToLower(facts.name), {"bias"}))
    return norms.contains(path.Module()) ? ParameterKind::kNorm : ParameterKind::kBias;
  return EndsInAny(path.own, {"weight", "scale"}) ? ParameterKind::kNorm : ParameterKind::kOther;
}

std::string WithoutDigits(std::string name) {
  name.erase(std::remove_if(name.begin(), name.end(), absl::ascii_isdigit), name.end());
  return name;
}

// The last matrix is the head, unless an earlier layer has its twin. The head is then tied to the
// embedding, or the model has none.
void MarkLastMatrix(absl::Span<const ParameterFacts> parameters,
                    std::vector<ParameterPlace>& places) {
  size_t last = places.size();
  while (last > 0 && places[last - 1].kind != ParameterKind::kMatrix) --last;
  if (last-- == 0) return;
  const std::string pattern = WithoutDigits(parameters[last].name);
  places[last].is_head |= absl::c_none_of(parameters.first(last), [&](const ParameterFacts& each) {
    return each.shape == parameters[last].shape && WithoutDigits(each.name) == pattern;
  });
}

// What lies before, between or after the numbered layers is a layer too. With no numbers, each
// module is one.
void CountLayers(absl::Span<const Path> paths, std::vector<ParameterPlace>& places) {
  const bool has_numbers =
      absl::c_any_of(paths, [](const Path& path) { return path.NumberedLayer().has_value(); });
  absl::flat_hash_map<std::string, int> layers;
  std::string last_numbered;
  for (size_t i = 0; i < paths.size(); ++i) {
    const std::optional<std::string> numbered = paths[i].NumberedLayer();
    const std::string otherwise = has_numbers ? "after " + last_numbered : paths[i].Module();
    places[i].layers_above =
        -layers.try_emplace(numbered.value_or(otherwise), layers.size()).first->second;
    last_numbered = numbered.value_or(last_numbered);
  }
  for (ParameterPlace& place : places) place.layers_above += static_cast<int>(layers.size()) - 1;
}

}  // namespace

std::vector<ParameterPlace> FindPlaces(absl::Span<const ParameterFacts> parameters) {
  std::vector<Path> paths;
  absl::flat_hash_set<std::string> norms;
  for (const ParameterFacts& each : parameters) {
    const Path& path = paths.emplace_back(each.name);
    if (each.shape.size() == 1 && path.own == "weight") norms.insert(path.Module());
  }
  std::vector<ParameterPlace> places;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const ParameterKind kind = parameters[i].kind.value_or(KindOf(parameters[i], paths[i], norms));
    places.push_back({kind, kind == ParameterKind::kMatrix &&
                                EndsInAny(paths[i].Owner(), {"head", "classifier", "score"})});
  }
  MarkLastMatrix(parameters, places);
  CountLayers(paths, places);
  return places;
}

}  // namespace gradwire
