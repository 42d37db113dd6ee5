#include "cc/local/replicas.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/Parallel.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_zero.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>

#include <cstddef>
#include <cstring>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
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

// Pairs of tensors, grouped so that _foreach operators can take their fast path.
class PairGroups {
 public:
  void Add(const at::Tensor& target, const at::Tensor& source) {
    auto& [targets, sources] = groups_[{target.device().type(), target.device().index(),
                                        target.scalar_type(), target.layout()}];
    targets.push_back(target);
    sources.push_back(source);
  }

  template <class Operator>
  void Apply(Operator apply) const {
    for (const auto& [key, group] : groups_) apply(group.first, group.second);
  }

  bool empty() const { return groups_.empty(); }

 private:
  using Key = std::tuple<at::DeviceType, at::DeviceIndex, at::ScalarType, at::Layout>;
  std::map<Key, std::pair<std::vector<at::Tensor>, std::vector<at::Tensor>>> groups_;
};

// Unlike ATen's loop, memset does not read the memory before it writes it.
void ZeroPlainFloats(const at::Tensor& tensor) {
  auto* const values = tensor.mutable_data_ptr<float>();
  at::parallel_for(0, tensor.numel(), 1 << 16, [values](int64_t begin, int64_t end) {
    std::memset(values + begin, 0, (end - begin) * sizeof(float));
  });
  if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
}

// Returns `gradient` as a term of the sum for `weight`, in new memory if `copy`.
at::Tensor AsTerm(const at::Tensor& gradient, const at::Tensor& weight, bool copy) {
  const at::ScalarType type = ComputeType(weight.scalar_type());
  if (gradient.is_sparse()) return gradient.to(type).to_dense().to(weight.device());
  return gradient.to(weight.device(), type, /*non_blocking=*/false, copy);
}

}  // namespace

absl::Status Replicas::Assign(TensorSpan given_weights, TensorSpan given_gradients, bool release) {
  Release();
  if (given_weights.empty()) return Invalid("it has no replicas");
  for (const at::Tensor& weight : given_weights) {
    GRADWIRE_RETURN_IF_ERROR(CheckWeight(weight, given_weights[0]));
    // Replicas on one device can be one tensor, whose gradient must count once.
    if (Holds(weights, weight)) continue;
    weights.push_back(weight);
    // Tensor::grad() would warn about a tensor that is not a leaf.
    const at::Tensor& own = weight.unsafeGetTensorImpl()->grad();
    if (!own.defined()) continue;
    GRADWIRE_RETURN_IF_ERROR(CheckGradient(own, weight));
    GRADWIRE_RETURN_IF_ERROR(CheckWritable("a gradient", own));
    const bool shared = !own.is_sparse() && own.storage().use_count() > 1;
    if (shared) sharing.push_back(weight);
    if (release && own.use_count() == 1 && !shared) {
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
  return weight.requires_grad() &&
         (gradient.is_sparse() ? gradient._values() : gradient).any().item<bool>();
}

void SumGradients(absl::Span<Replicas* const> parameters) {
  for (Replicas* each : parameters) {
    const at::Tensor& weight = each->weights[0];
    each->sum =
        each->gradients.empty()
            ? at::zeros(weight.sizes(), weight.options().dtype(ComputeType(weight.scalar_type())))
            : AsTerm(each->gradients[0], weight, /*copy=*/each->gradients.size() > 1);
  }
  for (size_t replica = 1;; ++replica) {
    PairGroups terms;
    for (Replicas* each : parameters) {
      if (replica >= each->gradients.size()) continue;
      terms.Add(each->sum, AsTerm(each->gradients[replica], each->weights[0], /*copy=*/false));
    }
    if (terms.empty()) return;
    terms.Apply([](at::TensorList sums, at::TensorList more) { at::_foreach_add_(sums, more); });
  }
}

void BroadcastWeights(absl::Span<Replicas* const> parameters) {
  PairGroups copies;
  for (const Replicas* each : parameters) {
    for (size_t i = 1; i < each->weights.size(); ++i)
      copies.Add(each->weights[i], each->weights[0]);
  }
  copies.Apply([](at::TensorList to, at::TensorList from) { at::_foreach_copy_(to, from); });
}

void ClearGradients(absl::Span<Replicas* const> parameters) {
  PairGroups cleared;
  for (const Replicas* each : parameters) {
    for (const at::Tensor& gradient : each->own_gradients) {
      IsPlainFloats(gradient) ? ZeroPlainFloats(gradient) : cleared.Add(gradient, gradient);
    }
  }
  cleared.Apply([](at::TensorList gradients, at::TensorList /*same*/) {
    if (gradients[0].is_sparse()) {
      for (const at::Tensor& gradient : gradients) gradient.zero_();
    } else {
      at::_foreach_zero_(gradients);
    }
  });
}

void ReleaseGradients(absl::Span<const Replicas> parameters) {
  for (const Replicas& each : parameters) {
    for (const at::Tensor& weight : each.releasing) weight.mutable_grad().reset();
  }
}

}  // namespace gradwire
