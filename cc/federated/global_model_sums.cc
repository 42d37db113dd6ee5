// What secure aggregation and differential privacy do to a round's sums.

#include <cstddef>

#include "cc/codec/segment.h"
#include "cc/federated/global_model.h"
#include "cc/tensor/kinds.h"

namespace gradwire {
namespace {

void AddThrough(const Window& window, const at::Tensor& local, const at::Tensor& whole) {
  const at::Tensor plain = OnHost(local, whole.scalar_type());
  const Reals from(plain);
  const Reals to(whole);
  window.ForEachRun(0, window.size(), [&](size_t place, size_t global, size_t length) {
    AddReals(to.Part(global, length), 1, from.Part(place, length), to.Part(global, length));
  });
}

}  // namespace

void GlobalModel::AddChanges(size_t number, const Window& window, const at::Tensor& sum) {
  held_[number].written = true;
  AddThrough(window, sum, held_[number].sum);
}

void GlobalModel::AddWriters(size_t number, const Window& window, at::IntArrayRef shape,
                             const at::Tensor& weights) {
  Held& held = held_[number];
  held.written = true;
  if (window.is_whole() && weights.numel() == 1) {
    held.whole_weight += weights.item<double>();
    return;
  }
  NeedPartialWeights(held, /*use_threads=*/true);
  AddThrough(window, weights.expand(shape), held.partial_weight);
}

void GlobalModel::RewriteSums(absl::FunctionRef<void(Reals sums)> change) {
  FoldWaiting(/*use_threads=*/true);
  for (Held& each : held_) {
    if (!each.sum.defined()) continue;
    each.written = true;
    each.whole_weight = 0;
    if (each.partial_weight.defined()) ZeroReals(Reals(each.partial_weight));
    for (size_t i = 0; i < SegmentCount(each.sum.numel()); ++i)
      change(SegmentOf(Reals(each.sum), i));
  }
}

}  // namespace gradwire
