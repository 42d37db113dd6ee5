#include "cc/algorithm/parameter_worker_end.h"

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/codec/compression.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/plan/plan.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/host_memory.h"

namespace gradwire {
namespace {

// What is frozen can have any form, such as that of a broadcast view.
void GiveTo(const at::Tensor& replica, const at::Tensor& values) {
  if (replica.requires_grad()) {
    Overwrite(replica, values);
  } else {
    AssignAll({{replica, values.to(replica.scalar_type())}});
  }
}

}  // namespace

void ParameterWorkerEnd::Bind(TensorSpan replicas, const at::Tensor& master) {
  replicas_ = replicas;
  master_ = master;
  arrival_.reset();
  if (replicas.empty()) return;
  // Small tensors cross together for less than each would cost a device in launches and waits.
  const Codec& codec = *tensor_.rule.up;
  const bool stays = codec.loss() != Codec::Loss::kNone && codec.HasDeviceForm() &&
                     plan_.compression.last->HasDeviceForm() && tensor_.type == at::kFloat &&
                     tensor_.size >= kSegmentSize;
  home_ = stays ? replicas[0].device() : at::kCPU;
}

void ParameterWorkerEnd::KeepShared() {
  if (has_shared()) return;
  const at::Tensor shared = NewArray();
  Overwrite(shared, Value());
  state_[kSharedState] = shared;
}

void ParameterWorkerEnd::FollowMaster() {
  if (master_.defined()) FollowWeight(replicas_[0].to(master_.device()), master_);
}

at::Tensor ParameterWorkerEnd::Adopt() {
  state_.erase(kKnownState);
  if (!has_shared()) return OnHost(Value(), tensor_.type);
  const at::Tensor& shared = State(kSharedState);
  if (Value().scalar_type() == tensor_.type) {
    Overwrite(shared, Value());
  } else {
    FollowWeight(Value().detach().to(home_), shared);
  }
  return shared;
}

bool ParameterWorkerEnd::Encode(const Input& input) {
  const uint64_t draw =
      plan_.Key(Plan::Stream::kParticipation, input.position.attempts(), input.rank, 0);
  return !input.gradient.defined() ||
         static_cast<double>(draw >> 11) * 0x1p-53 >= plan_.compression.participation ||
         EncodeGradient(input);
}

bool ParameterWorkerEnd::EncodeGradient(const Input& input) {
  if (tensor_.rule.up->loss() != Codec::Loss::kNone)
    return Send(*tensor_.rule.up, input.gradient, OptionsFor(input));
  const Reals values(input.gradient);
  // The shards look for NaNs in these.
  for (size_t i = 0; i < SegmentCount(values.size()); ++i)
    outgoing.push_back(BorrowedSegment(SegmentOf(values, i), input.gradient));
  return true;
}

void ParameterWorkerEnd::Advance() {
  if (!outgoing.empty() && tensor_.rule.up_feedback)
    std::swap(state_[kResidualState], next_residual_);
}

void ParameterWorkerEnd::BeginReceiving(bool all_whole) {
  const at::Tensor& first = replicas_[0];
  const bool is_array = home_.is_cpu() ? Reals::CanView(first)
                                       : first.scalar_type() == at::kFloat &&
                                             first.is_contiguous() && first.requires_grad();
  const bool in_place = !has_shared() && is_array && !master_.defined();
  // There is no need to hold on to a copy of what does not train.
  borrowed_shared_ = !has_shared() && all_whole && !first.requires_grad();
  if (!in_place) KeepShared();
  const at::Tensor& weights = in_place ? first : State(kSharedState);
  if (!all_whole && plan_.compression.downlink != Compression::Downlink::kGradient &&
      state_.count(kKnownState) == 0) {
    Overwrite(State(kKnownState), weights);
  }
  arrival_.emplace(weights, state_.count(kKnownState) > 0 ? State(kKnownState) : at::Tensor(),
                   *tensor_.rule.down);
}

void ParameterWorkerEnd::Receive(const proto::Piece& piece) {
  if (arrival_) arrival_->Receive(plan_.parts[piece.index()].index, piece);
}

void ParameterWorkerEnd::Merge(std::vector<Assignment>& later) {
  if (!arrival_ || tensor_.size == 0) return;
  Follow(arrival_->Finish(), later);
  if (borrowed_shared_) state_.erase(kSharedState);
  arrival_.reset();
}

void ParameterWorkerEnd::Give(const at::Tensor& values, std::vector<Assignment>& later) {
  if (master_.defined() && !master_.is_same(values)) later.push_back({master_, values});
  for (const at::Tensor& replica : replicas_) {
    if (replica.is_same(values)) {
      if (!replica.is_inference()) replica.unsafeGetTensorImpl()->bump_version();
    } else if (!replica.is_cpu() && replica.requires_grad()) {
      later.push_back({replica, values});
    } else {
      GiveTo(replica, values);
    }
  }
}

TensorMap ParameterWorkerEnd::Save(const at::Tensor& own) const {
  TensorMap saved = state_;
  // Elsewhere every worker has the weights that the checkpoint's model has.
  if (CarriesWrites() ||
      (plan_.compression.downlink == Compression::Downlink::kModelForEach && !state_.empty()))
    saved[kReplicaState] = own;
  return saved;
}

absl::Status ParameterWorkerEnd::Restore(TensorMap state) {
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

at::Tensor ParameterWorkerEnd::NewArray() const {
  if (home_.is_cpu()) return HostEmpty(tensor_.shape, tensor_.type);
  const c10::InferenceMode ordinary_tensors(false);
  return at::empty(tensor_.shape, at::TensorOptions(tensor_.type).device(home_));
}

const at::Tensor& ParameterWorkerEnd::Array(at::Tensor& array) const {
  if (!array.defined()) {
    array = NewArray().zero_();
  } else if (array.device() != home_) {
    array = NewArray().copy_(array);
  }
  return array;
}

uint64_t ParameterWorkerEnd::KeyFor(const Input& input) const {
  return plan_.Key(Plan::Stream::kUplink, input.position.attempts(), input.rank, number_);
}

TensorEncodeOptions ParameterWorkerEnd::OptionsFor(const Input& input) {
  if (!tensor_.rule.up_feedback) return {KeyFor(input)};
  return {KeyFor(input),        true, /*warm_up=*/1, State(kResidualState), plan_.compression.decay,
          Array(next_residual_)};
}

bool ParameterWorkerEnd::Send(const Codec& codec, const at::Tensor& values,
                              const TensorEncodeOptions& options) {
  auto encoded = EncodeTensor(codec, values, options);
  if (encoded) outgoing.swap(*encoded);
  return encoded.has_value();
}

}  // namespace gradwire
