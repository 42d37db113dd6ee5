#include "cc/algorithm/parameter_worker_end.h"

#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/codec/compression.h"
#include "cc/codec/parallel.h"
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
  weights_ = {};
}

void ParameterWorkerEnd::KeepShared() {
  if (!has_shared()) state_[kSharedState] = OnHost(Value(), tensor_.type, /*copy=*/true);
}

void ParameterWorkerEnd::FollowMaster() {
  if (master_.defined()) FollowWeight(replicas_[0].to(master_.device()), master_);
}

at::Tensor ParameterWorkerEnd::Adopt() {
  state_.erase(kKnownState);
  if (!has_shared()) return OnHost(Value(), tensor_.type);
  const at::Tensor& shared = state_[kSharedState];
  if (Value().scalar_type() == tensor_.type) {
    Overwrite(shared, Value());
  } else {
    FollowWeight(OnHost(Value(), Value().scalar_type()), shared);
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
  const Reals values(input.gradient);
  if (tensor_.rule.up->loss() != Codec::Loss::kNone)
    return Send(*tensor_.rule.up, values, OptionsFor(input));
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
  in_place_ = !has_shared() && Reals::CanView(replicas_[0]) && !master_.defined();
  // There is no need to hold on to a copy of what does not train.
  borrowed_shared_ = !has_shared() && all_whole && !replicas_[0].requires_grad();
  if (!in_place_) KeepShared();
  const at::Tensor& weights = in_place_ ? replicas_[0] : state_[kSharedState];
  weights_ = Reals(weights);
  if (!all_whole && plan_.compression.downlink != Compression::Downlink::kGradient &&
      state_.count(kKnownState) == 0) {
    state_[kKnownState] = OnHost(weights, tensor_.type, /*copy=*/true);
  }
  known_ = state_.count(kKnownState) > 0 ? State(kKnownState) : Reals();
}

void ParameterWorkerEnd::Receive(const proto::Piece& piece) {
  const size_t segment = plan_.parts[piece.index()].index;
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
    change.AddTo(known, MemoryRate(*tensor_.rule.down, weights.size()));
  }
  change.AddTo(weights);
}

void ParameterWorkerEnd::Merge(std::vector<Assignment>& /*later*/) {
  if (weights_.empty()) return;
  const at::Tensor result = OwnWeights(in_place_ ? replicas_[0] : state_[kSharedState]);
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

Reals ParameterWorkerEnd::Array(at::Tensor& array) const {
  if (!array.defined()) array = HostZeros(replicas_[0].sizes(), tensor_.type);
  return Reals(array);
}

void ParameterWorkerEnd::AddInParallel(Reals a, double factor, Reals b, Reals out) {
  ForEachInParallel(SegmentCount(a.size()), [&](size_t i) {
    AddReals(SegmentOf(a, i), factor, SegmentOf(b, i), SegmentOf(out, i));
  });
}

uint64_t ParameterWorkerEnd::KeyFor(const Input& input) const {
  return plan_.Key(Plan::Stream::kUplink, input.position.attempts(), input.rank, number_);
}

EncodeOptions ParameterWorkerEnd::OptionsFor(const Input& input) {
  if (!tensor_.rule.up_feedback) return {KeyFor(input)};
  return {KeyFor(input), true, /*warm_up=*/1, State(kResidualState), 1, Array(next_residual_)};
}

bool ParameterWorkerEnd::Send(const Codec& codec, Reals values, const EncodeOptions& options) {
  auto encoded = EncodeSegments(codec, values, options);
  if (encoded) outgoing.swap(*encoded);
  return encoded.has_value();
}

void ParameterWorkerEnd::ForEachSent(
    const std::string& name,
    absl::FunctionRef<void(const DecodedSegment& sent, Reals part)> visit) {
  if (outgoing.empty()) return;
  const Reals whole = State(name);
  ForEachInParallel(outgoing.size(), [&](size_t i) {
    const Reals part = SegmentOf(whole, i);
    visit(DecodedSegment::Trusted(outgoing[i], part.size()), part);
  });
}

}  // namespace gradwire
