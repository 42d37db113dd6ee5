#include "cc/federated/client_memory.h"

#include <iterator>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cc/base/errors.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

// It may have been kept for another model, or read from a file.
bool Fits(const at::Tensor& kept, const ModelLayout& layout, const ModelLayout::Tensor& tensor) {
  return kept.defined() && Reals::CanView(kept) && kept.sizes() == layout.Shape(tensor, 1);
}

}  // namespace

at::Tensor ClientMemory::Recall(const char* kind, const ModelLayout& layout,
                                const ModelLayout::Tensor& tensor, const SubModel& part) const {
  const auto kept = tensors_.find(kind + tensor.name);
  if (kept == tensors_.end() || !Fits(kept->second, layout, tensor)) return {};
  at::Tensor values = HostEmpty(layout.Shape(tensor, part.rate()), kept->second.scalar_type());
  part.Of(tensor).Gather(Reals(kept->second), 0, Reals(values));
  return values;
}

void ClientMemory::Keep(const Slice& slice, const ModelLayout& layout, const SubModel& part) {
  at::Tensor& kept = tensors_[slice.kind + slice.tensor.name];
  if (!Fits(kept, layout, slice.tensor))
    kept = HostZeros(layout.Shape(slice.tensor, 1), slice.values.scalar_type());
  part.Of(slice.tensor).Scatter(Reals(slice.values), Reals(kept));
}

std::shared_ptr<ClientMemory> SimulatedMemories::Of(int64_t client) {
  const absl::MutexLock lock(&mutex_);
  std::shared_ptr<ClientMemory>& memory = by_client_[client];
  if (!memory) memory = std::make_shared<ClientMemory>();
  return memory;
}

void SimulatedMemories::Tidy() {
  const absl::MutexLock lock(&mutex_);
  for (auto each = by_client_.begin(); each != by_client_.end();) {
    const bool is_needed = each->second.use_count() > 1 || !each->second->tensors().empty();
    each = is_needed ? std::next(each) : by_client_.erase(each);
  }
}

TensorMap SimulatedMemories::Tensors() {
  const absl::MutexLock lock(&mutex_);
  TensorMap all;
  for (const auto& [client, memory] : by_client_) {
    for (const auto& [name, tensor] : memory->tensors())
      all[absl::StrCat(client, "/", name)] = tensor;
  }
  return all;
}

absl::Status SimulatedMemories::Restore(const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) {
    const std::pair<std::string, std::string> halves =
        absl::StrSplit(name, absl::MaxSplits('/', 1));
    int64_t client = 0;
    if (!absl::SimpleAtoi(halves.first, &client))
      return Invalid(Quoted(name), " is no client's tensor");
    Of(client)->tensors()[halves.second] = tensor;
  }
  return absl::OkStatus();
}

}  // namespace gradwire
