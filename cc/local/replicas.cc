#include "cc/local/replicas.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/InferenceMode.h>

#include <cstddef>
#include <cstring>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/device/bucket.h"
#include "cc/device/crossing.h"
#include "cc/engine/lazy_zeros.h"
#include "cc/table/anchor.h"
#include "cc/tensor/describe.h"

namespace gradwire {
namespace {

absl::Status CheckWritable(absl::string_view what, const at::Tensor& tensor) {
  if (tensor.is_inference() && !c10::InferenceMode::is_enabled()) {
    return Invalid(what, " was made in inference mode, so it cannot be changed. Load a ",
                   "TorchScript model with the option trainParam to train it");
  }
  return absl::OkStatus();
}

absl::Status CheckWeight(const at::Tensor& weight, const at::Tensor& first) {
  GRADWIRE_RETURN_IF_ERROR(CheckFloating("a weight", weight));
  if (weight.layout() != at::kStrided || weight.is_nested()) {
    return Invalid("a weight is ", c10::str(weight.layout()), ", but weights must be dense");
  }
  if (weight.scalar_type() != first.scalar_type() || weight.sizes() != first.sizes()) {
    return Invalid("its replicas differ: ", Describe(first), " and ", Describe(weight));
  }
  if (at::has_internal_overlap(weight) == at::MemOverlap::Yes) {
    return Invalid("a weight is a broadcast view, whose elements share memory. Train a copy");
  }
  return CheckWritable("a weight", weight);
}

absl::Status CheckGradient(const at::Tensor& gradient, const at::Tensor& weight) {
  GRADWIRE_RETURN_IF_ERROR(CheckFloating("a gradient", gradient));
  if (gradient.layout() != at::kStrided && gradient.layout() != at::kSparse) {
    return Invalid("a gradient is ", c10::str(gradient.layout()),
                   ", but gradients must be dense or sparse COO");
  }
  if (gradient.sizes() != weight.sizes()) {
    return Invalid("a gradient has the shape ", ShapeName(gradient.sizes()),
                   ", but the weight has ", ShapeName(weight.sizes()));
  }
  return absl::OkStatus();
}

bool Holds(TensorSpan tensors, const at::Tensor& tensor) {
  return absl::c_any_of(tensors, [&](const at::Tensor& held) { return held.is_same(tensor); });
}

bool IsOwn(const Replicas& replicas, const at::Tensor& gradient) {
  return absl::c_any_of(replicas.weights, [&](const at::Tensor& weight) {
    return weight.unsafeGetTensorImpl()->grad().is_same(gradient);
  });
}

// Whether the first gradient can take the sum, which spares a device a copy of all the gradients.
bool SumsInPlace(const Replicas& each) {
  const at::Tensor& weight = each.weights[0];
  const at::Tensor& first = each.gradients[0];
  const auto is_fit = [&](const at::Tensor& gradient) {
    return gradient.layout() == at::kStrided && gradient.is_non_overlapping_and_dense() &&
           IsOwn(each, gradient) && absl::c_count_if(each.gradients, [&](const at::Tensor& other) {
                                      return other.is_alias_of(gradient);
                                    }) == 1;
  };
  return !weight.is_cpu() && first.device() == weight.device() &&
         first.scalar_type() == ComputeType(weight.scalar_type()) &&
         absl::c_all_of(each.gradients,
                        [](const at::Tensor& gradient) { return gradient.has_storage(); }) &&
         absl::c_all_of(each.gradients, is_fit);
}

bool Drops(Clearing clearing, const at::Tensor& weight) {
  return clearing == Clearing::kRelease || (clearing == Clearing::kLazyZeros && MayBeLazy(weight));
}

// Unlike ATen's loop, memset does not read the memory before it writes it.
void ZeroPlainFloats(const at::Tensor& tensor) {
  auto* const values = tensor.mutable_data_ptr<float>();
  at::parallel_for(0, tensor.numel(), 1 << 16, [values](int64_t begin, int64_t end) {
    std::memset(values + begin, 0, (end - begin) * sizeof(float));
  });
  if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
}

at::Tensor Dense(const at::Tensor& gradient, at::ScalarType type) {
  return gradient.is_sparse() ? gradient.to(type).to_dense() : gradient;
}

}  // namespace

absl::Status Replicas::Assign(TensorSpan given_weights, TensorSpan given_gradients,
                              Clearing clearing) {
  Release();
  if (given_weights.empty()) return Invalid("it has no replicas");
  for (const at::Tensor& weight : given_weights) {
    GRADWIRE_RETURN_IF_ERROR(CheckWeight(weight, given_weights[0]));
    // Replicas on one device can be one tensor, whose gradient must count once.
    if (Holds(weights, weight)) continue;
    weights.push_back(weight);
    // Tensor::grad() would warn about a tensor that is not a leaf.
    const at::Tensor& own = weight.unsafeGetTensorImpl()->grad();
    if (!own.defined() || HasLazyZeros(weight)) continue;
    GRADWIRE_RETURN_IF_ERROR(CheckGradient(own, weight));
    GRADWIRE_RETURN_IF_ERROR(CheckWritable("a gradient", own));
    const bool shared = !own.is_sparse() && own.storage().use_count() > 1;
    if (shared) sharing.push_back(weight);
    if (own.use_count() == 1 && !shared && Drops(clearing, weight)) {
      releasing.push_back(weight);
    } else {
      own_gradients.push_back(own);
    }
    if (given_gradients.empty()) gradients.push_back(own);
  }
  for (const at::Tensor& gradient : given_gradients) {
    GRADWIRE_RETURN_IF_ERROR(CheckGradient(gradient, weights[0]));
    gradients.push_back(gradient);
  }
  return absl::OkStatus();
}

void Replicas::Merge(const Replicas& other) {
  const auto add_new = [](Tensors& to, TensorSpan from) {
    for (const at::Tensor& tensor : from) {
      if (!Holds(to, tensor)) to.push_back(tensor);
    }
  };
  add_new(weights, other.weights);
  add_new(gradients, other.gradients);
  add_new(own_gradients, other.own_gradients);
  add_new(releasing, other.releasing);
}

bool Replicas::IsSumDisposable() const {
  return sum.defined() && (!Holds(gradients, sum) || IsOwn(*this, sum));
}

void Replicas::Release() {
  // Unlike clear(), erase keeps the room.
  for (Tensors* tensors : {&weights, &gradients, &own_gradients, &releasing, &sharing}) {
    tensors->erase(tensors->begin(), tensors->end());
  }
  sum.reset();
}

bool HasGradient(const at::Tensor& weight, bool other_than_zeros) {
  if (!weight.defined()) return false;
  const at::Tensor& gradient = weight.unsafeGetTensorImpl()->grad();
  if (!gradient.defined() || !other_than_zeros) return gradient.defined();
  if (HasRowGradients(weight)) return true;
  return weight.requires_grad() &&
         (gradient.is_sparse() ? gradient._values() : gradient).any().item<bool>();
}

void SumGradients(absl::Span<Replicas* const> parameters) {
  Crossing firsts;
  Crossing others;
  Crossing moved;
  std::vector<at::Tensor> zeroed;
  for (Replicas* each : parameters) {
    const at::Tensor& weight = each->weights[0];
    const at::ScalarType type = ComputeType(weight.scalar_type());
    const TensorSpan gradients = each->gradients;
    const auto new_sum = [&] { return at::empty_like(weight, weight.options().dtype(type)); };
    if (gradients.empty()) {
      zeroed.push_back(each->sum = new_sum());
      continue;
    }
    const at::Tensor first = Dense(gradients[0], type);
    const bool is_in_place = gradients.size() == 1
                                 ? first.device() == weight.device() &&
                                       (first.scalar_type() == type ||
                                        (!weight.is_cpu() && first.dtype() == weight.dtype()))
                                 : SumsInPlace(*each);
    each->sum = is_in_place ? first : new_sum();
    if (!is_in_place) firsts.Add(each->sum, first);
    for (size_t i = 1; i < gradients.size(); ++i)
      (is_in_place ? moved : others).Add(each->sum, Dense(gradients[i], type), i);
  }
  ZeroAll(zeroed);
  firsts.Copy();
  others.Sum();
  moved.Move();
}

void BroadcastWeights(absl::Span<Replicas* const> parameters) {
  Crossing copies;
  for (const Replicas* each : parameters) {
    for (size_t i = 1; i < each->weights.size(); ++i)
      copies.Add(each->weights[i], each->weights[0]);
  }
  copies.Copy();
}

void ClearGradients(absl::Span<Replicas* const> parameters) {
  std::vector<at::Tensor> others;
  for (const Replicas* each : parameters) {
    for (const at::Tensor& weight : each->weights) DropRowGradients(weight);
    for (const at::Tensor& gradient : each->own_gradients) {
      if (IsPlainFloats(gradient)) {
        ZeroPlainFloats(gradient);
      } else if (gradient.is_sparse()) {
        gradient.zero_();
      } else {
        others.push_back(gradient);
      }
    }
  }
  ZeroAll(others);
}

void ReleaseGradients(absl::Span<const Replicas> parameters, Clearing clearing) {
  for (const Replicas& each : parameters) {
    for (const at::Tensor& weight : each.releasing)
      clearing == Clearing::kRelease ? weight.mutable_grad().reset() : LeaveLazyZeros(weight);
  }
}

}  // namespace gradwire
