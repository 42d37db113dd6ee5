// Mixed precision where LibTorch's own kernels are the fastest: on cards, and on Intel's
// processors. An operator's float32 arguments are rounded to bfloat16, and its results are widened
// again. That happens below autograd, so no program, and no other operator, ever sees a bfloat16
// tensor.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>
#include <torch/library.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cc/engine/replacement.h"

namespace gradwire {
namespace {

// A value must be used this often to pay for its copy.
constexpr int64_t kLeastUses = 64;

void Cast(torch::jit::Stack& stack, size_t count, at::ScalarType type) {
  for (auto each = stack.end() - static_cast<ptrdiff_t>(count); each != stack.end(); ++each) {
    if (each->isTensor() && each->toTensor().defined()) *each = each->toTensor().to(type);
  }
}

// For the first factor and the second.
using Test = bool(const at::Tensor&, const at::Tensor&);

bool ProductPays(const at::Tensor& left, const at::Tensor& right) {
  return left.dim() >= 2 && right.dim() >= 2 &&
         std::min({left.size(-2), left.size(-1), right.size(-1)}) >= kLeastUses;
}

bool ConvolutionPays(const at::Tensor& input, const at::Tensor& weight) {
  return input.dim() == 4 && weight.dim() == 4 &&
         std::min({input.size(0) * input.size(2) * input.size(3), weight.size(0),
                   weight.size(1) * weight.size(2) * weight.size(3)}) >= kLeastUses;
}

// The factors are the arguments kFirst and kFirst + 1.
template <size_t kFirst, Test kPays>
void Narrowed(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const size_t count = op.schema().arguments().size();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, count);
  const auto may_cast = [](const c10::IValue& each) {
    return !each.isTensor() || !each.toTensor().defined() || MayCast(each.toTensor());
  };
  const bool casts = std::all_of(arguments.begin(), arguments.end(), may_cast) &&
                     kPays(arguments[kFirst].toTensor(), arguments[kFirst + 1].toTensor());
  if (casts) Cast(*stack, count, at::kBFloat16);
  op.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect),
      stack);
  if (casts) Cast(*stack, op.schema().returns().size(), at::kFloat);
}

template <size_t kFirst, Test kPays>
void Replace(torch::Library& library, const char* name) {
  library.impl(name, torch::CppFunction::makeFromBoxedFunction<Narrowed<kFirst, kPays>>());
}

}  // namespace

void ReplaceWithCasts(torch::Library& library) {
  Replace<0, ProductPays>(library, "mm");
  Replace<0, ProductPays>(library, "bmm");
  Replace<1, ProductPays>(library, "addmm");
  Replace<1, ProductPays>(library, "baddbmm");
  Replace<0, ConvolutionPays>(library, "_convolution");
  Replace<1, ConvolutionPays>(library, "convolution_backward");
}

}  // namespace gradwire
