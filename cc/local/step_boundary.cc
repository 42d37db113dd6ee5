#include "cc/local/step_boundary.h"

#include <ATen/Context.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <mutex>

#include "cc/device/bucket.h"
#include "cc/device/crossing.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/square_sums.h"

namespace gradwire {
namespace {

bool SameForm(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && a.dtype() == b.dtype();
}

bool CanBeSpoiled(const at::Tensor& values) {
  return values.is_floating_point() && values.layout() == at::kStrided && !IsFinite(values);
}

bool HasNan(const at::Tensor& values) {
  return CanBeSpoiled(values) && values.isnan().any().item<bool>();
}

bool HasInfinity(const at::Tensor& values) {
  return CanBeSpoiled(values) && values.isinf().any().item<bool>();
}

bool IsPlainOnDevice(const at::Tensor& values) {
  return !values.is_cpu() && values.layout() == at::kStrided && !values.is_quantized() &&
         !values.is_inference() && !values.requires_grad() &&
         values.is_non_overlapping_and_dense() && values.storage().use_count() == 1;
}

at::Tensor CopyOf(const at::Tensor& tensor) {
  const c10::InferenceMode ordinary_tensors(false);
  const c10::NoGradGuard no_grad;
  return tensor.clone();
}

}  // namespace

bool StepBoundary::Record::Allows(const at::Tensor& values, bool any_infinity) const {
  return !CanBeSpoiled(values) || ((allows_nan || !HasNan(values)) &&
                                   (allows_infinity || any_infinity || !HasInfinity(values)));
}

void StepBoundary::WatchGenerator(at::Device device) {
  if (!device.is_cpu() && !device.is_cuda()) return;
  generators_.try_emplace(device.str(), at::globalContext().defaultGenerator(device));
}

void StepBoundary::Mark(ModelSpan buffers) {
  ++marks_;
  Amend(buffers);
  for (auto& [name, generator] : generators_) {
    const std::scoped_lock lock(generator.mutex());
    random_[name] = generator.get_state();
  }
}

void StepBoundary::Amend(ModelSpan buffers) {
  is_checked_ = false;
  std::vector<at::Tensor> copies_on_devices;
  std::vector<at::Tensor> values_on_devices;
  for (const ModelTensor& buffer : buffers) {
    if (!buffer.is_buffer) continue;
    Record& record = RecordOf(buffer);
    const at::Tensor& first = buffer.replicas[0];
    const bool is_new = record.copies.empty();
    const bool reshaped = !is_new && !SameForm(record.copies[0], first);
    record.reshaped |= reshaped;
    if (is_new) record.allows_nan = HasNan(first);
    if (is_new || reshaped || !stepped_) record.allows_infinity |= HasInfinity(first);
    record.mark = marks_;
    record.copies.resize(buffer.replicas.size());
    for (size_t i = 0; i < record.copies.size(); ++i) {
      at::Tensor& copy = record.copies[i];
      const at::Tensor& values = buffer.replicas[i];
      if (!copy.defined() || !SameForm(copy, values) || values.layout() != at::kStrided ||
          copy.layout() != at::kStrided || values.is_quantized() ||
          copy.device() != values.device()) {
        copy = CopyOf(values);
      } else if (IsPlainFloats(copy) && IsPlainFloats(values)) {
        // Every step does this, and ATen's own copy takes longer to begin than to copy a statistic.
        std::copy_n(values.const_data_ptr<float>(), values.numel(), copy.mutable_data_ptr<float>());
      } else if (IsPlainOnDevice(values)) {
        copies_on_devices.push_back(copy);
        values_on_devices.push_back(values);
      } else {
        Overwrite(copy, values);
      }
    }
  }
  CopyAll(copies_on_devices, values_on_devices);
}

const ModelTensor* StepBoundary::FindSpoiled(ModelSpan buffers) {
  // One wait clears nearly all of those on devices.
  const auto is_summed = [](const ModelTensor& each) {
    return each.is_buffer && each.replicas[0].is_floating_point() &&
           IsPlainOnDevice(each.replicas[0]);
  };
  SquareSums squares;
  for (const ModelTensor& buffer : buffers) {
    if (is_summed(buffer)) squares.Add({buffer.replicas.data(), 1});
  }
  const double* sum = FetchSums(squares).data();
  for (const ModelTensor& buffer : buffers) {
    if (is_summed(buffer) && std::isfinite(*sum++)) continue;
    if (Find(buffer) == nullptr || !CanBeSpoiled(buffer.replicas[0])) continue;
    Record& record = RecordOf(buffer);
    // To put it back would not help. It may have come from the program, or another worker.
    record.allows_nan = record.allows_nan || HasNan(record.copies[0]);
    record.allows_infinity = record.allows_infinity || HasInfinity(record.copies[0]);
    if (!record.Allows(buffer.replicas[0],
                       !stepped_ || !SameForm(record.copies[0], buffer.replicas[0])))
      return &buffer;
  }
  return nullptr;
}

std::optional<std::vector<Suspect>> StepBoundary::Suspects(
    ModelSpan buffers, absl::FunctionRef<std::string(const ModelTensor&)> name_of) const {
  std::vector<Suspect> suspects;
  for (const ModelTensor& buffer : buffers) {
    if (!buffer.is_buffer) continue;
    const Record* record = Find(buffer);
    if (!is_checked_ || record == nullptr || record->copies.size() != buffer.replicas.size())
      return std::nullopt;
    for (size_t i = 0; i < buffer.replicas.size(); ++i) {
      const at::Tensor& values = buffer.replicas[i];
      const at::Tensor& copy = record->copies[i];
      if (!IsPlainOnDevice(values) || !SameForm(copy, values) || copy.device() != values.device())
        return std::nullopt;
    }
    const at::Tensor& first = buffer.replicas[0];
    if (!first.is_floating_point() || (record->allows_nan && record->allows_infinity)) continue;
    // A sum of squares cannot tell an infinity from a NaN beside it, or from a large float64.
    if (record->allows_nan || (first.scalar_type() == at::kDouble && !record->allows_infinity))
      return std::nullopt;
    suspects.push_back({name_of(buffer), first, record->allows_infinity});
  }
  return suspects;
}

void StepBoundary::PutBack(ModelSpan buffers) const { AssignAll(WayBack(buffers)); }

void StepBoundary::PutBackIf(const at::Tensor& skip, ModelSpan buffers) const {
  CopyAllIf(skip, WayBack(buffers));
}

std::vector<Assignment> StepBoundary::WayBack(ModelSpan buffers) const {
  std::vector<Assignment> assignments;
  for (const ModelTensor& buffer : buffers) {
    const Record* record = Find(buffer);
    for (size_t i = 0; record != nullptr && i < buffer.replicas.size(); ++i)
      assignments.push_back({buffer.replicas[i], record->copies[i % record->copies.size()]});
  }
  return assignments;
}

at::Tensor StepBoundary::AsMarked(const ModelTensor& tensor) const {
  const Record* record = Find(tensor);
  return record != nullptr ? record->copies[0] : tensor.replicas[0];
}

at::Tensor StepBoundary::MarkedCopy(const ModelTensor& buffer) const {
  const Record* record = Find(buffer);
  return record != nullptr ? record->copies[0] : at::Tensor();
}

bool StepBoundary::IsSound(const ModelTensor& tensor) const {
  const Record* record = Find(tensor);
  return record != nullptr && record->Allows(record->copies[0], /*any_infinity=*/false);
}

bool StepBoundary::WasReshaped(const ModelTensor& tensor) const {
  const Record* record = Find(tensor);
  return record != nullptr && record->reshaped;
}

const StepBoundary::Record* StepBoundary::Find(const ModelTensor& tensor) const {
  const auto look_up = [this](const auto& records, const auto& key) -> const Record* {
    const auto found = records.find(key);
    return found != records.end() && found->second.mark == marks_ ? &found->second : nullptr;
  };
  if (!tensor.is_buffer) return nullptr;
  return tensor.id ? look_up(by_id_, *tensor.id) : look_up(by_name_, tensor.name);
}

StepBoundary::Record& StepBoundary::RecordOf(const ModelTensor& buffer) {
  return buffer.id ? by_id_[*buffer.id] : by_name_[buffer.name];
}

void StepBoundary::SetGenerators(const TensorMap& states) {
  for (auto& [name, generator] : generators_) {
    const auto state = states.find(name);
    if (state == states.end()) continue;
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state->second);
  }
}

}  // namespace gradwire
