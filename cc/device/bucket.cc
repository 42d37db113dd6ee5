#include "cc/device/bucket.h"

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_zero.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <tuple>
#include <utility>

namespace gradwire {
namespace {

// So that every view starts where the widest loads can.
int64_t Padded(int64_t elements) { return (elements + 15) / 16 * 16; }

struct Pairs {
  std::vector<at::Tensor> targets;
  std::vector<at::Tensor> values;
  int64_t elements = 0;
};

// One pair that differs from the rest would cost a _foreach operator a launch for every pair.
template <class Operator>
void InGroups(TensorSpan targets, TensorSpan values, Operator apply) {
  std::map<std::tuple<at::DeviceType, at::DeviceIndex, at::ScalarType, at::ScalarType, bool>, Pairs>
      groups;
  for (size_t i = 0; i < targets.size(); ++i) {
    const at::Tensor& target = targets[i];
    if (target.numel() == 0) continue;
    Pairs& group = groups[{target.device().type(), target.device().index(), target.scalar_type(),
                           values[i].scalar_type(), AreLaidAlike(target, values[i])}];
    group.targets.push_back(target);
    group.values.push_back(values[i]);
  }
  for (const auto& [key, group] : groups) apply(group.targets, group.values);
}

void Choose(const at::Tensor& condition, const Pairs& pairs) {
  const at::Tensor& first = pairs.targets[0];
  const Bucket kept(pairs.targets, first.scalar_type(), first.device());
  const Bucket given(pairs.targets, first.scalar_type(), first.device());
  CopyAll(kept.views, pairs.targets);
  CopyAll(given.views, pairs.values);
  const at::Tensor holds = condition.to(first.device(), at::kBool, /*non_blocking=*/true);
  CopyAll(pairs.targets, Bucket(pairs.targets, at::where(holds, given.flat, kept.flat)).views);
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): once for each dimension, at most.
void ForEachPiece(TensorSpan tensors, absl::FunctionRef<void(TensorSpan pieces)> visit) {
  const at::Tensor& first = tensors[0];
  if (first.numel() <= kBucketElements) {
    if (first.numel() > 0) visit(tensors);
    return;
  }
  int64_t outer = -1;
  for (int64_t d = 0; d < first.dim(); ++d) {
    if (first.size(d) > 1 && (outer < 0 || first.stride(d) > first.stride(outer))) outer = d;
  }
  const int64_t size = first.size(outer);
  // A multiple of 16 slices keeps the pieces as well aligned as the whole.
  const int64_t fitting = kBucketElements / (first.numel() / size);
  const int64_t slices = fitting >= 16 ? fitting / 16 * 16 : std::max<int64_t>(fitting, 1);
  std::vector<at::Tensor> pieces(tensors.size());
  for (int64_t start = 0; start < size; start += slices) {
    for (size_t i = 0; i < tensors.size(); ++i)
      pieces[i] = tensors[i].narrow(outer, start, std::min(slices, size - start));
    ForEachPiece(pieces, visit);
  }
}

Bucket::Bucket(TensorSpan like, at::ScalarType type, at::Device device)
    : Bucket(like, at::empty({SizeFor(like)}, at::TensorOptions(type).device(device))) {}

Bucket::Bucket(TensorSpan like, at::Tensor memory) : flat(std::move(memory)) {
  views.reserve(like.size());
  int64_t start = flat.storage_offset();
  for (const at::Tensor& each : like) {
    views.push_back(each.is_non_overlapping_and_dense()
                        ? flat.as_strided(each.sizes(), each.strides(), start)
                        : flat.as_strided({each.numel()}, {1}, start).view(each.sizes()));
    start += Padded(each.numel());
  }
}

int64_t Bucket::SizeFor(TensorSpan like) {
  int64_t size = 0;
  for (const at::Tensor& each : like) size += Padded(each.numel());
  return size;
}

void CopyAll(TensorSpan targets, TensorSpan values) {
  InGroups(targets, values,
           [](at::TensorList to, at::TensorList from) { at::_foreach_copy_(to, from); });
}

void AddAll(TensorSpan targets, TensorSpan values) {
  InGroups(targets, values,
           [](at::TensorList sums, at::TensorList more) { at::_foreach_add_(sums, more); });
}

void ZeroAll(TensorSpan targets) {
  InGroups(targets, targets,
           [](at::TensorList all, at::TensorList /*same*/) { at::_foreach_zero_(all); });
}

void CopyAllIf(const at::Tensor& condition, absl::Span<const Assignment> assignments) {
  std::map<std::tuple<at::DeviceType, at::DeviceIndex, at::ScalarType>, Pairs> groups;
  for (const auto& [target, value] : assignments) {
    Pairs& group = groups[{target.device().type(), target.device().index(), target.scalar_type()}];
    ForEachPiece({target, value}, [&](TensorSpan pieces) {
      if (group.elements + pieces[0].numel() > kBucketElements)
        Choose(condition, std::exchange(group, {}));
      group.targets.push_back(pieces[0]);
      group.values.push_back(pieces[1]);
      group.elements += pieces[0].numel();
    });
  }
  for (const auto& [key, group] : groups) {
    if (group.elements > 0) Choose(condition, group);
  }
}

}  // namespace gradwire
