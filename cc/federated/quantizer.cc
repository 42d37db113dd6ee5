#include "cc/federated/quantizer.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>
#include <ATen/ops/minimum.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/algorithm/container.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/transfer.h"
#include "cc/tensor/reals.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {
namespace {

using Role = ModelLayout::Role;

// The words after the values. The labels' weights follow them.
enum Count : uint8_t { kWeight, kUnclipped, kSaturated, kUnderweighted, kCounts };

constexpr int32_t kLargestSum = std::numeric_limits<int32_t>::max();

// Returns a weight for each element, to be broadcast: its label's, the least if it has several, and
// `all` if it has none.
at::Tensor WeightsByLabel(const ModelLayout& layout, const ModelLayout::Tensor& tensor, double rate,
                          const at::Tensor& by_label, float all) {
  const auto is_labels = [&](size_t group) {
    return layout.groups[group].kind == ModelLayout::Kind::LABELS;
  };
  at::Tensor weights = at::full({}, all, at::kFloat);
  for (size_t axis = 0; axis < tensor.dimensions.size(); ++axis) {
    std::vector<at::Tensor> parts;
    if (absl::c_none_of(tensor.dimensions[axis],
                        [&](const auto& product) { return absl::c_any_of(product, is_labels); }))
      continue;
    for (const ModelLayout::Product& product : tensor.dimensions[axis]) {
      at::Tensor& part = parts.emplace_back(at::full({1}, all, at::kFloat));
      for (const size_t number : product) {
        const ModelLayout::Group& group = layout.groups[number];
        part = at::minimum(part.unsqueeze(1), is_labels(number)
                                                  ? by_label.narrow(0, 0, group.size)
                                                  : at::full({group.Kept(rate)}, all, at::kFloat))
                   .view(-1);
      }
    }
    std::vector<int64_t> shape(tensor.dimensions.size(), 1);
    shape[axis] = -1;
    weights = at::minimum(weights, at::cat(parts).view(shape));
  }
  return weights;
}

// Returns whether a value was past `most`.
template <class Real>
bool ToSteps(const Real* values, size_t size, double scale, double most, double steps_in_one,
             double rounding, uint32_t* words) {
  double largest = 0;
#pragma omp simd reduction(max : largest)
  for (size_t i = 0; i < size; ++i) {
    const double value = scale * values[i];
    const double magnitude = std::abs(value);
    largest = magnitude > largest ? magnitude : largest;
    words[i] = static_cast<int32_t>(
        std::copysign((magnitude < most ? magnitude : most) * steps_in_one + rounding, value));
  }
  return largest > most;
}

}  // namespace

double StepFor(const proto::Assignment::Quantization& terms, size_t members) {
  const size_t most_steps = kLargestSum / members;
  const double least = terms.max_change() * static_cast<double>(terms.max_weight()) /
                       static_cast<double>(most_steps);
  return std::ldexp(1, std::ilogb(least) + 1);
}

Quantizer::Quantizer(const ModelLayout& layout, double rate, proto::Assignment::Quantization terms)
    : layout_(layout), rate_(rate), terms_(std::move(terms)) {
  for (size_t number = 0; number < layout.tensors.size(); ++number) {
    const ModelLayout::Tensor& tensor = layout.tensors[number];
    if (tensor.role != Role::PARAMETER && tensor.role != Role::STATISTIC) continue;
    summed_.push_back(number);
    values_ += layout.Size(tensor, rate);
  }
}

size_t Quantizer::words() const { return values_ + kCounts + layout_.Classes(); }

// Zeroes the rows of others' labels. Returns what the parameters are then to be scaled by.
absl::StatusOr<double> Quantizer::Trim(const TensorMap& changes,
                                       const at::Tensor& has_label) const {
  double square_sum = 0;
  for (const size_t number : summed_) {
    const ModelLayout::Tensor& tensor = layout_.tensors[number];
    const at::Tensor& change = changes.at(tensor.name);
    if (!AreFinite(Reals(change)))
      return AboutTensor(tensor.name, Invalid("it holds a NaN or an infinity"));
    if (const at::Tensor own = WeightsByLabel(layout_, tensor, rate_, has_label, 1); own.dim() > 0)
      change.mul_(own);
    if (terms_.has_max_norm() && tensor.role == Role::PARAMETER)
      square_sum += SquareSum(Reals(change));
  }
  return terms_.has_max_norm() ? std::min(1.0, terms_.max_norm() / std::sqrt(square_sum)) : 1;
}

absl::StatusOr<std::vector<uint32_t>> Quantizer::Quantize(const TensorMap& changes, int64_t samples,
                                                          absl::Span<const int64_t> labels) const {
  GRADWIRE_RETURN_IF_ERROR(CheckSamples(samples));
  GRADWIRE_RETURN_IF_ERROR(layout_.CheckLabels(labels));
  const int64_t weight = std::min(samples, terms_.max_weight());
  const double steps_in_one = static_cast<double>(weight) / terms_.step();
  if (const double most = terms_.max_change() * steps_in_one;
      weight < 1 || terms_.step() <= 0 || std::isnan(most) || most <= 0 || most > kLargestSum)
    return absl::InternalError("the server has sent steps that make no sense");
  const int64_t classes = layout_.Classes();
  const at::Tensor has_label = at::full({classes}, labels.empty() ? 1 : 0, at::kFloat);
  auto* const has = has_label.mutable_data_ptr<float>();
  for (const int64_t label : labels.first(classes > 0 ? labels.size() : 0)) has[label] = 1;
  GRADWIRE_ASSIGN_OR_RETURN(const double scale, Trim(changes, has_label));

  std::vector<uint32_t> words(this->words());
  uint32_t* next = words.data();
  bool is_saturated = false;
  for (const size_t number : summed_) {
    const ModelLayout::Tensor& tensor = layout_.tensors[number];
    const Reals change(changes.at(tensor.name));
    is_saturated |= change.Visit([&](const auto* values) {
      return ToSteps(values, change.size(), tensor.role == Role::PARAMETER ? scale : 1,
                     terms_.max_change(), steps_in_one, terms_.truncates() ? 0 : 0.5, next);
    });
    next += change.size();
  }
  next[kWeight] = weight;
  next[kUnclipped] = scale == 1 ? 1 : 0;
  next[kUnderweighted] = terms_.max_weight() > 1 && samples > weight ? 1 : 0;
  next[kSaturated] = is_saturated ? 1 : 0;
  for (int64_t label = 0; label < classes; ++label)
    next[kCounts + label] = has[label] > 0 ? weight : 0;
  return words;
}

Quantizer::Counts Quantizer::AddTo(GlobalModel& model, const SubModel& part,
                                   absl::Span<const uint32_t> sum) const {
  // ATen only reads them.
  const at::Tensor all = at::from_blob(const_cast<uint32_t*>(sum.data()),
                                       {static_cast<int64_t>(sum.size())}, at::kInt);
  const absl::Span<const uint32_t> counts = sum.subspan(values_);
  const at::Tensor by_label =
      all.slice(0, static_cast<int64_t>(values_ + kCounts)).clamp_min(0).to(at::kFloat);
  int64_t first = 0;
  for (const size_t number : summed_) {
    const ModelLayout::Tensor& tensor = layout_.tensors[number];
    const Window window = part.Of(tensor);
    const auto size = static_cast<int64_t>(window.size());
    model.AddChanges(number, window,
                     all.narrow(0, std::exchange(first, first + size), size)
                         .to(HeldType(model.TypeOf(number)))
                         .mul_(terms_.step()));
    model.AddWriters(
        number, window, layout_.Shape(tensor, rate_),
        WeightsByLabel(layout_, tensor, rate_, by_label, static_cast<float>(counts[kWeight])));
  }
  return {counts[kUnclipped], counts[kSaturated], counts[kUnderweighted]};
}

}  // namespace gradwire
