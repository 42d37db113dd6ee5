#include "cc/local/model_ties.h"

#include <algorithm>
#include <cstddef>

#include "absl/algorithm/container.h"
#include "cc/local/tie_finder.h"
#include "cc/tensor/kinds.h"

namespace gradwire {
namespace {

// Of two tensors in one memory, the one with the lower rank has the value.
int RankOf(const ModelTensor& tensor) {
  if (tensor.trains()) return 0;
  return tensor.is_parameter() ? 1 : 2;
}

void AddTies(ModelSpan model, int last_rank, ModelTies& ties) {
  std::vector<const ModelTensor*> tensors;
  for (const ModelTensor& each : model) {
    if (RankOf(each) <= last_rank && ties.count(each.name) == 0 &&
        each.replicas[0].layout() == at::kStrided)
      tensors.push_back(&each);
  }
  absl::c_stable_sort(tensors,
                      [](const auto* a, const auto* b) { return RankOf(*a) < RankOf(*b); });
  TieFinder finder;
  for (const ModelTensor* each : tensors) finder.Add(each->replicas[0]);
  for (const auto& [first, second, exact] : finder.Find()) {
    const ModelTensor& owner = *tensors[std::min(first, second)];
    const ModelTensor& view = *tensors[std::max(first, second)];
    if (exact && owner.is_parameter()) {
      ties[view.name] = owner.name;
    } else if (RankOf(owner) < RankOf(view)) {
      ties.try_emplace(view.name);
    }
  }
}

}  // namespace

ModelTies FindTies(ModelSpan model) {
  ModelTies ties;
  // In turn, since a view of several parameters would hide the ties among them.
  for (const int rank : {0, 1, 2}) AddTies(model, rank, ties);
  return ties;
}

std::vector<ModelTensor> BuffersToPutBack(ModelSpan model) {
  std::vector<ModelTensor> numbered(model.begin(), model.end());
  for (size_t i = 0; i < numbered.size(); ++i) numbered[i].name = std::to_string(i);
  const ModelTies ties = FindTies(numbered);
  std::vector<ModelTensor> buffers;
  for (size_t i = 0; i < model.size(); ++i) {
    const bool is_view = !model[i].is_parameter() && ties.count(numbered[i].name) > 0;
    if (model[i].is_buffer && !(is_view && IsFinite(model[i].replicas[0])))
      buffers.push_back(model[i]);
  }
  return buffers;
}

}  // namespace gradwire
