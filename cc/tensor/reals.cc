#include "cc/tensor/reals.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/algorithm/container.h"
#include "absl/types/span.h"
#include "cc/kernels/array_math.h"
#include "cc/kernels/sum_squares.h"

namespace gradwire {

Reals::Reals(const at::Tensor& tensor) {
  if (!tensor.defined()) return;
  data_ = tensor.mutable_data_ptr();
  size_ = tensor.numel();
  wide_ = tensor.scalar_type() == at::kDouble;
}

bool Reals::CanView(const at::Tensor& tensor) {
  return (tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kDouble) &&
         tensor.is_cpu() && tensor.layout() == at::kStrided && tensor.is_contiguous() &&
         !tensor.is_neg() && !tensor._is_zerotensor();
}

void AddReals(Reals a, double factor, Reals b, Reals out) {
  if (!a.wide()) {
    AddScaled(a.floats(), static_cast<float>(factor), b.floats(), a.size(), out.floats());
    return;
  }
  for (size_t i = 0; i < a.size(); ++i) out.doubles()[i] = a.doubles()[i] + factor * b.doubles()[i];
}

void ScaleReals(Reals values, double factor, Reals out) {
  if (!values.wide()) {
    Scale(values.floats(), static_cast<float>(factor), values.size(), out.floats());
    return;
  }
  for (size_t i = 0; i < values.size(); ++i) out.doubles()[i] = factor * values.doubles()[i];
}

void CopyReals(Reals from, Reals to) {
  from.Visit([&](const auto* source) {
    to.Visit([&](auto* target) { std::copy_n(source, from.size(), target); });
  });
}

void ZeroReals(Reals values) {
  if (values.empty()) return;
  values.Visit([&](auto* data) { std::memset(data, 0, values.bytes().size()); });
}

bool AreFinite(Reals values) {
  if (!values.wide()) return AllFinite(values.floats(), values.size());
  return absl::c_all_of(absl::MakeSpan(values.doubles(), values.size()),
                        [](double value) { return std::isfinite(value); });
}

double SquareSum(Reals values) {
  if (!values.wide()) return SumSquares({values.floats()}, 0, values.size());
  double sum = 0;
  for (size_t i = 0; i < values.size(); ++i) sum += values.doubles()[i] * values.doubles()[i];
  return sum;
}

}  // namespace gradwire
