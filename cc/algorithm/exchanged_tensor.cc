#include "cc/algorithm/exchanged_tensor.h"

#include <cstddef>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/codec/compression.h"
#include "cc/codec/decoding.h"
#include "cc/codec/low_precision.h"
#include "cc/codec/parallel.h"
#include "cc/codec/segment.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/host_memory.h"

namespace gradwire {
namespace {

constexpr const char* kVelocity = "velocity";
constexpr const char* kKnown = "known";

void AddInParallel(Reals a, double factor, Reals b, Reals out) {
  ForEachInParallel(SegmentCount(a.size()), [&](size_t i) {
    AddReals(SegmentOf(a, i), factor, SegmentOf(b, i), SegmentOf(out, i));
  });
}

// What is frozen can have any form, such as that of a broadcast view.
void GiveTo(const at::Tensor& replica, const at::Tensor& values) {
  if (replica.requires_grad()) {
    Overwrite(replica, values);
  } else {
    AssignAll({{replica, values.to(replica.scalar_type())}});
  }
}

}  // namespace

void ExchangedTensor::Bind(TensorSpan replicas, at::Tensor master) {
  replicas_ = replicas;
  master_ = std::move(master);
}

void ExchangedTensor::Unbind() {
  Bind({}, {});
  DropOutgoing();
  weights_ = {};
}

void ExchangedTensor::KeepShared() {
  if (!has_shared()) state_[kSharedState] = OnHost(Value(), tensor_.type, /*copy=*/true);
}

void ExchangedTensor::FollowMaster() {
  if (master_.defined()) FollowWeight(replicas_[0].to(master_.device()), master_);
}

at::Tensor ExchangedTensor::Adopt() {
  state_.erase(kKnown);
  if (!has_shared()) return OnHost(Value(), tensor_.type);
  const at::Tensor& shared = state_[kSharedState];
  if (Value().scalar_type() == tensor_.type) {
    Overwrite(shared, Value());
  } else {
    FollowWeight(OnHost(Value(), Value().scalar_type()), shared);
  }
  return shared;
}

bool ExchangedTensor::EncodeGradient(const at::Tensor& gradient, uint64_t key, int64_t step) {
  const Compression& compression = plan_.compression;
  Reals values(gradient);
  if (tensor_.up->loss() == Codec::Loss::kNone && !compression.memory && !compression.dgc) {
    // The shards look for NaNs in these.
    for (size_t i = 0; i < SegmentCount(values.size()); ++i)
      outgoing_.push_back(BorrowedSegment(SegmentOf(values, i), gradient));
    return true;
  }
  EncodeOptions options{key, tensor_.up_feedback};
  if (const std::optional<Dgc>& dgc = compression.dgc) {
    AddInParallel(values, dgc->momentum, State(kVelocity), Array(next_velocity_));
    values = Array(next_velocity_);
    if (step < dgc->warm_up_steps)
      options.warm_up = static_cast<double>(step) / static_cast<double>(dgc->warm_up_steps);
  }
  if (tensor_.up_feedback || compression.memory) options.remainder = Array(next_residual_);
  if (tensor_.up_feedback) {
    options.addend = State(kResidualState);
    if (compression.memory) {
      AddInParallel(values, -1, State(kMemoryState), options.remainder);
      values = options.remainder;
    }
  } else if (compression.memory) {
    options.addend = State(kMemoryState);
    options.factor = -1;
  }
  return Encode(*tensor_.up, values, options);
}

bool ExchangedTensor::EncodeChange(uint64_t key, bool exactly) {
  const at::Tensor own = OnHost(Value(), tensor_.type);
  sent_change_ = true;
  return Encode(
      exactly ? *Exact() : *tensor_.up, Reals(own),
      {key, tensor_.up_feedback, /*warm_up=*/1, State(kSharedState), -1, Array(next_residual_)});
}

void ExchangedTensor::DropOutgoing() {
  outgoing_.clear();
  sent_change_ = false;
}

void ExchangedTensor::Advance() {
  if (outgoing_.empty() || plan_.sends_change) return;
  const Compression& compression = plan_.compression;
  if (tensor_.up_feedback) std::swap(state_[kResidualState], next_residual_);
  if (compression.dgc) std::swap(state_[kVelocity], next_velocity_);
  if (!compression.memory && !(compression.dgc && tensor_.up_feedback)) return;
  const Reals target = State(compression.memory ? kMemoryState : kVelocity);
  ForEachInParallel(outgoing_.size(), [&](size_t i) {
    const Reals part = SegmentOf(target, i);
    const DecodedSegment sent = DecodedSegment::Trusted(outgoing_[i], part.size());
    compression.memory ? sent.AddTo(part, MemoryRate(*tensor_.up, tensor_.size))
                       : sent.ClearIn(part);
  });
}

void ExchangedTensor::BeginReceiving(bool all_whole) {
  in_place_ = !has_shared() && Reals::CanView(replicas_[0]) && !master_.defined();
  // There is no need to hold on to a copy of what does not train.
  borrowed_shared_ = !has_shared() && all_whole && !replicas_[0].requires_grad();
  if (!in_place_) KeepShared();
  const at::Tensor& weights = in_place_ ? replicas_[0] : state_[kSharedState];
  weights_ = Reals(weights);
  if (!all_whole && plan_.compression.downlink != Compression::Downlink::kGradient &&
      state_.count(kKnown) == 0) {
    state_[kKnown] = OnHost(weights, tensor_.type, /*copy=*/true);
  }
  known_ = state_.count(kKnown) > 0 ? State(kKnown) : Reals();
}

void ExchangedTensor::Receive(const proto::Piece& piece) {
  const size_t segment = plan_.segments[piece.index()].index;
  const Reals weights = SegmentOf(weights_, segment);
  const Reals known = SegmentOf(known_, segment);
  if (piece.whole()) {
    CopySegment(piece.segment(), weights);
    if (!known.empty()) CopyReals(weights, known);
    return;
  }
  const DecodedSegment change = DecodedSegment::Trusted(piece.segment(), weights.size());
  if (!known.empty()) {
    CopyReals(known, weights);
    change.AddTo(known, MemoryRate(*tensor_.down, weights.size()));
  }
  change.AddTo(weights);
}

void ExchangedTensor::Finish() {
  if (weights_.empty()) return;
  at::Tensor result = in_place_ ? replicas_[0] : state_[kSharedState];
  if (sent_change_) {
    // The worker trains on with the part of its change that it has not sent.
    result = Reals::CanView(Value()) ? Value() : next_residual_;
    AddInParallel(weights_, 1, Array(next_residual_), Reals(result));
  }
  if (master_.defined() && !master_.is_same(result)) Overwrite(master_, result);
  for (const at::Tensor& replica : replicas_) {
    if (!replica.is_same(result)) {
      GiveTo(replica, result);
    } else if (!replica.is_inference()) {
      replica.unsafeGetTensorImpl()->bump_version();
    }
  }
  if (borrowed_shared_) state_.erase(kSharedState);
  weights_ = {};
}

TensorMap ExchangedTensor::Save(const at::Tensor& own) const {
  TensorMap saved = state_;
  // Elsewhere every worker has the weights that the checkpoint's model has.
  if ((plan_.sends_change && has_shared()) ||
      plan_.compression.downlink == Compression::Downlink::kModelForEach) {
    if (!state_.empty()) saved[kReplicaState] = own;
  }
  return saved;
}

absl::Status ExchangedTensor::Restore(TensorMap state) {
  for (const auto& [name, array] : state) {
    if (array.sizes() != replicas_[0].sizes() ||
        (name != kReplicaState && array.scalar_type() != tensor_.type)) {
      return AboutParameter(tensor_.name, absl::DataLossError(absl::StrCat(
                                              "its saved \"", name, "\" is ", Describe(array))));
    }
  }
  if (const auto own = state.extract(kReplicaState)) {
    for (const at::Tensor& replica : replicas_) GiveTo(replica, own.mapped());
  }
  state_ = std::move(state);
  return absl::OkStatus();
}

Reals ExchangedTensor::Array(at::Tensor& array) const {
  if (!array.defined()) array = HostZeros(replicas_[0].sizes(), tensor_.type);
  return Reals(array);
}

bool ExchangedTensor::Encode(const Codec& codec, Reals values, const EncodeOptions& options) {
  auto encoded = EncodeSegments(codec, values, options);
  if (!encoded) return false;
  outgoing_ = *std::move(encoded);
  return true;
}

}  // namespace gradwire
