#include "cc/algorithm/shard_end.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>

#include "cc/base/pages.h"
#include "cc/optim/small_moments.h"

namespace gradwire {

absl::InlinedVector<const proto::Segment*, 8> Commitment::SegmentsOf(uint64_t part) const {
  absl::InlinedVector<const proto::Segment*, 8> segments;
  for (const auto& push : pushes) {
    const auto found = push->segments.find(part);
    if (found == push->segments.end()) continue;
    if (const std::optional<proto::Segment>& segment = found->second) segments.push_back(&*segment);
  }
  return segments;
}

void Commitment::FreeSegmentsOf(uint64_t part) const {
  for (const auto& push : pushes) {
    if (const auto found = push->segments.find(part); found != push->segments.end())
      found->second.reset();
  }
}

Reals PartState::Array(const std::string& name, Reals first) {
  if (const auto found = arrays.find(name); found != arrays.end()) return Reals(found->second);
  const c10::InferenceMode ordinary_tensors(false);
  const size_t bytes = length * c10::elementSize(type);
  const at::Tensor tensor = at::from_blob(
      NewPages(bytes), {static_cast<int64_t>(length)},
      [bytes](void* memory) { DeletePages(memory, bytes); }, type);
  first.empty() ? ZeroReals(Reals(tensor)) : CopyReals(first, Reals(tensor));
  return Reals(arrays[name] = tensor);
}

void* PartState::Moment(const std::string& name, MomentFormat format) {
  auto found = arrays.find(name);
  if (found == arrays.end())
    found = arrays.emplace(name, NewMoment(format, static_cast<int64_t>(length), at::kCPU)).first;
  return found->second.mutable_data_ptr();
}

}  // namespace gradwire
