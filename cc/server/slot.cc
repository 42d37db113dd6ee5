#include "cc/server/slot.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "cc/algorithm/buffer_mean.h"
#include "cc/base/errors.h"
#include "cc/base/pages.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/codec.h"
#include "cc/codec/compression.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/codec/spec_words.h"
#include "cc/kernels/flush_denormals.h"
#include "cc/kernels/sum_squares.h"
#include "cc/optim/aten_pass.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/simd_kernel.h"

namespace gradwire {
namespace {

using Downlink = Compression::Downlink;
using What = proto::ShardRequest::Read;

constexpr const char* kMemory = "exchange-memory";
constexpr const char* kAverage = "exchange-average";
// What workers know of the weights, under a model downlink. A rank follows it.
constexpr const char* kKnown = "exchange-known-";

thread_local RealScratch sum_room;
thread_local RealScratch work_room;

at::Tensor AsTensor(Reals values) {
  return at::from_blob(values.doubles(), {static_cast<int64_t>(values.size())}, at::kDouble);
}

}  // namespace

Slot::Slot(const Plan& plan, uint64_t index)
    : plan_(plan),
      index_(index),
      segment_(plan.segments[index]),
      tensor_(plan.tensors[segment_.tensor]) {}

absl::Status Slot::Load(const proto::Piece& piece) {
  const std::string& name = piece.state();
  absl::string_view known = name;
  uint32_t rank = 0;
  const bool is_known = absl::ConsumePrefix(&known, kKnown) && absl::SimpleAtoi(known, &rank) &&
                        rank < plan_.spec.workers();
  if (!absl::c_linear_search(
          std::array<absl::string_view, 5>{"", kWeightsState, kResidualState, kMemory, kAverage},
          name) &&
      !absl::c_linear_search(plan_.shard_optimizer.State(), name) && !is_known) {
    return Invalid("this job has no state named ", Quoted(name));
  }
  GRADWIRE_ASSIGN_OR_RETURN(const DecodedSegment decoded,
                            DecodedSegment::Of(piece.segment(), segment_.length));
  if (name.empty() && loaded()) return absl::OkStatus();
  decoded.CopyTo(State(name.empty() ? kWeightsState : name));
  touched_ |= !name.empty();
  return absl::OkStatus();
}

size_t Slot::bytes() const {
  return state_.size() * segment_.length * c10::elementSize(tensor_.type);
}

std::optional<double> Slot::Measure(const Commitment& commitment) const {
  if (!tensor_.is_parameter() || !Rate(commitment)) return std::nullopt;
  const ScopedFlushDenormals flush;
  const double weight = plan_.Weight(commitment.decision.members());
  absl::InlinedVector<const float*, 8> terms;
  for (const Reals& each : PlainPushes(commitment)) terms.push_back(each.floats());
  if (!terms.empty()) return weight * weight * SumSquares(terms, 0, segment_.length);
  const Reals sum = sum_room.Like(Reals(state_.at(kWeightsState)));
  return Sum(commitment, sum) == 0 ? 0 : weight * weight * SquareSum(sum);
}

void Slot::Apply(const Commitment& commitment) {
  if (torn_) {
    throw std::runtime_error(absl::StrCat("update ", version_, " of \"", tensor_.name,
                                          "\" failed half way, probably for want of memory"));
  }
  if (version_ >= commitment.decision.version()) return;
  version_ = commitment.decision.version();
  torn_ = true;
  // It leaves the pushes in the cache for the update.
  if (plan_.measures_on_shards && !plan_.clips_on_shards) square_sum_ = Measure(commitment);
  Update(commitment);
  torn_ = false;
  written_ = written_ && !Rate(commitment);
}

void Slot::Write(const proto::Segment& weights) {
  CopySegment(weights, State(kWeightsState));
  touched_ = written_ = true;
  ForgetKnown();
}

TensorMap Slot::SavedState() const {
  return touched_ && tensor_.role != proto::JobSpec::Tensor::COPIED ? state_ : TensorMap();
}

void Slot::Update(const Commitment& commitment) {
  const proto::Decision& decision = commitment.decision;
  sends_whole_ = false;
  downlinks_.clear();
  if (commitment.resets_memories) state_.erase(kMemory);
  if (!tensor_.is_parameter()) {
    MergeBuffer(commitment);
    return;
  }

  const ScopedFlushDenormals flush;
  if (StepFused(commitment)) return;
  const Reals sum = sum_room.Like(State(kWeightsState));
  const size_t pushes = Sum(commitment, sum);
  if (pushes == 0 && !touched_ && !Rate(commitment)) return;
  if (pushes == 0) ZeroReals(sum);
  touched_ = true;

  if (decision.settles()) {
    Settle(commitment, sum);
  } else {
    Step(commitment, sum, pushes > 0);
  }
  if (decision.settles() ||
      (commitment.resets_memories && plan_.compression.downlink != Downlink::kGradient)) {
    sends_whole_ = true;
  }
  if (sends_whole_) ForgetKnown();
}

void Slot::MergeBuffer(const Commitment& commitment) {
  std::vector<const proto::Segment*> pushed;
  for (const auto& push : commitment.pushes) {
    if (const auto found = push->segments.find(index_); found != push->segments.end())
      pushed.push_back(&found->second);
  }
  sends_whole_ = !pushed.empty() || commitment.decision.settles();
  if (pushed.empty()) return;
  touched_ = true;
  const Reals values = State(kWeightsState);
  if (tensor_.role == proto::JobSpec::Tensor::COPIED) {
    CopySegment(*pushed[0], values);
    return;
  }
  BufferMean mean(values.size());
  for (const proto::Segment* each : pushed) {
    const Reals decoded = sum_room.Like(values);
    CopySegment(*each, decoded);
    mean.Add(decoded, 1);
  }
  // A worker whose buffer has not changed does not send it.
  if (commitment.decision.members() > pushed.size())
    mean.Add(values, commitment.decision.members() - pushed.size());
  mean.CopyTo(values);
}

void Slot::Read(What::What what, uint32_t rank, proto::ShardReply& reply) const {
  const auto add = [&](proto::Segment segment) -> proto::Piece& {
    proto::Piece& piece = *reply.add_pieces();
    piece.set_index(index_);
    *piece.mutable_segment() = std::move(segment);
    return piece;
  };
  const auto add_state = [&](const std::string& name) -> proto::Piece& {
    const at::Tensor& tensor = state_.at(name);
    return add(plan_.synchronous ? BorrowedSegment(Reals(tensor), tensor)
                                 : CopiedSegment(Reals(tensor)));
  };
  if (what == What::NOTHING || (!touched_ && what != What::WEIGHTS)) return;
  if (what == What::DOWNLINK && square_sum_) (*reply.mutable_square_sums())[index_] = *square_sum_;
  if (what == What::STATE) {
    for (const auto& [name, tensor] : SavedState()) add_state(name).set_state(name);
  } else if (what == What::RESULT && !written_ && state_.count(kAverage) > 0) {
    add_state(kAverage).set_whole(true);
  } else if (what != What::DOWNLINK || sends_whole_ || !plan_.synchronous) {
    add_state(kWeightsState).set_whole(true);
  } else if (const auto found =
                 downlinks_.find(plan_.compression.downlink == Downlink::kModelForEach ? rank : 0);
             found != downlinks_.end()) {
    add(found->second);
  }
}

void Slot::ReadSettled(const Commitment& last, proto::ShardReply& reply) const {
  // Settling writes to no state but the weights.
  Slot copy = *this;
  copy.state_.erase(kWeightsState);
  copy.State(kWeightsState, Reals(state_.at(kWeightsState)));
  copy.Update(last);
  copy.Read(What::DOWNLINK, /*rank=*/0, reply);
}

// The workers of a step on gradients agree on their rates. A change that any worker has made must
// count.
std::optional<double> Slot::Rate(const Commitment& commitment) const {
  for (const auto& push : commitment.pushes) {
    const auto found = push->rates.find(segment_.tensor);
    if (found != push->rates.end()) return plan_.sends_change ? plan_.outer_rate : found->second;
    if (!plan_.sends_change) break;
  }
  return std::nullopt;
}

absl::InlinedVector<Reals, 8> Slot::PlainPushes(const Commitment& commitment) const {
  absl::InlinedVector<Reals, 8> all;
  for (const auto& push : commitment.pushes) {
    const auto found = push->segments.find(index_);
    const float* values =
        found == push->segments.end() ? nullptr : PlainFloats(found->second, segment_.length);
    if (values == nullptr) return {};
    all.emplace_back(const_cast<float*>(values), segment_.length);
  }
  return all;
}

size_t Slot::Sum(const Commitment& commitment, Reals sum) const {
  size_t count = 0;
  for (const auto& push : commitment.pushes) {
    const auto found = push->segments.find(index_);
    if (found == push->segments.end()) continue;
    const DecodedSegment decoded = DecodedSegment::Trusted(found->second, sum.size());
    count++ == 0 ? decoded.CopyTo(sum) : decoded.AddTo(sum);
  }
  return count;
}

Reals Slot::State(const std::string& name, Reals first) {
  if (const auto found = state_.find(name); found != state_.end()) return Reals(found->second);
  const c10::InferenceMode ordinary_tensors(false);
  const size_t bytes = segment_.length * c10::elementSize(tensor_.type);
  const at::Tensor tensor = at::from_blob(
      NewPages(bytes), {static_cast<int64_t>(segment_.length)},
      [bytes](void* memory) { DeletePages(memory, bytes); }, tensor_.type);
  first.empty() ? ZeroReals(Reals(tensor)) : CopyReals(first, Reals(tensor));
  return Reals(state_[name] = tensor);
}

bool Slot::StepFused(const Commitment& commitment) {
  const Compression& compression = plan_.compression;
  const std::optional<double> rate = Rate(commitment);
  if (!rate || tensor_.type != at::kFloat || commitment.decision.settles() || compression.memory ||
      compression.average_from || tensor_.down->loss() != Codec::Loss::kNone) {
    return false;
  }
  const absl::InlinedVector<Reals, 8> gradients = PlainPushes(commitment);
  if (gradients.empty()) return false;
  Optimize(commitment, *rate, Factor(commitment), gradients, State(kWeightsState));
  touched_ = sends_whole_ = true;
  ForgetKnown();
  return true;
}

double Slot::Factor(const Commitment& commitment) const {
  const double weight = plan_.Weight(commitment.decision.members());
  return (plan_.sends_change ? -weight : weight) / plan_.compression.participation;
}

void Slot::Step(const Commitment& commitment, Reals sum, bool pushed) {
  const Compression& compression = plan_.compression;
  const proto::Decision& decision = commitment.decision;
  const std::optional<double> rate = Rate(commitment);
  if (!rate && !pushed) return;
  const double weight = plan_.Weight(decision.members());
  double factor = Factor(commitment);
  if (compression.memory) {
    // It is the mean of the workers' memories, so it moves even if this is frozen.
    const Reals memory = State(kMemory);
    const Reals gradient = work_room.Like(sum);
    AddReals(memory, factor, sum, gradient);
    AddReals(memory, MemoryRate(*tensor_.up, tensor_.size) * weight, sum, memory);
    CopyReals(gradient, sum);
    factor = 1;
  }
  if (!rate) return;

  const Reals weights = State(kWeightsState);
  if (tensor_.down->loss() == Codec::Loss::kNone) {
    Optimize(commitment, *rate, factor, {sum}, weights);
    sends_whole_ = true;
  } else if (compression.downlink == Downlink::kGradient) {
    const Reals updated = work_room.Like(weights);
    CopyReals(weights, updated);
    Optimize(commitment, *rate, factor, {sum}, updated);
    SendChange(commitment, updated);
  } else {
    for (const auto& push : commitment.pushes) {
      State(absl::StrCat(kKnown, compression.downlink == Downlink::kModel ? 0 : push->id.rank()),
            weights);
    }
    Optimize(commitment, *rate, factor, {sum}, weights);
    SendModels(commitment);
  }

  if (const int64_t steps = decision.position().steps();
      compression.average_from && steps >= *compression.average_from) {
    const int64_t before =
        (steps - *compression.average_from) / std::max<int64_t>(plan_.spec.local_steps(), 1);
    const Reals average = State(kAverage, weights);
    AddReals(weights, -1, average, sum);
    AddReals(average, 1 / static_cast<double>(before + 1), sum, average);
  }
}

void Slot::Optimize(const Commitment& commitment, double rate, double factor,
                    absl::Span<const Reals> gradients, Reals weights) {
  Optimizer optimizer = plan_.shard_optimizer;
  optimizer.rescale *=
      factor * (commitment.decision.has_clip_factor() ? commitment.decision.clip_factor() : 1);
  if (weights.wide()) {
    std::vector<at::Tensor> state;
    for (const absl::string_view name : optimizer.State())
      state.push_back(AsTensor(State(std::string(name))));
    AtenPass pass;
    pass.Add({rate, {AsTensor(gradients[0])}, {AsTensor(weights)}, {}}, state, {});
    pass.Run(optimizer, commitment.update_count);
    return;
  }
  absl::InlinedVector<float*, 8> terms;
  for (const Reals& each : gradients) terms.push_back(each.floats());
  absl::InlinedVector<float*, 3> state;
  for (const absl::string_view name : optimizer.State())
    state.push_back(State(std::string(name)).floats());
  RunSimdJobs(optimizer, commitment.update_count,
              {{{weights.size(), terms, {weights.floats()}, state, {}}, rate, 0}}, 0,
              weights.size());
}

void Slot::SendChange(const Commitment& commitment, Reals updated) {
  const Reals weights = State(kWeightsState);
  const Reals change = sum_room.Like(weights);
  AddReals(updated, -1, weights, change);
  EncodeOptions options{
      plan_.Key(Plan::Stream::kDownlink, commitment.decision.position().attempts(), 0, index_),
      tensor_.down_feedback};
  if (tensor_.down_feedback) options.addend = options.remainder = State(kResidualState);
  auto encoded = EncodeSegments(*tensor_.down, change, options);
  if (!encoded) {
    // Training has diverged. The workers see that as they would with no codec.
    CopyReals(updated, weights);
    state_.erase(kResidualState);
    sends_whole_ = true;
    return;
  }
  DecodedSegment::Trusted(downlinks_[0] = std::move(encoded->front()), weights.size())
      .AddTo(weights);
}

void Slot::SendModels(const Commitment& commitment) {
  const Reals weights = State(kWeightsState);
  const Reals difference = sum_room.Like(weights);
  for (const auto& push : commitment.pushes) {
    const uint32_t rank = plan_.compression.downlink == Downlink::kModel ? 0 : push->id.rank();
    if (downlinks_.count(rank) > 0) continue;
    const Reals known = State(absl::StrCat(kKnown, rank));
    AddReals(weights, -1, known, difference);
    auto encoded =
        EncodeSegments(*tensor_.down, difference,
                       {plan_.Key(Plan::Stream::kDownlink,
                                  commitment.decision.position().attempts(), rank, index_)});
    if (!encoded) {
      sends_whole_ = true;
      return;
    }
    DecodedSegment::Trusted(downlinks_[rank] = std::move(encoded->front()), weights.size())
        .AddTo(known, MemoryRate(*tensor_.down, weights.size()));
  }
}

void Slot::Settle(const Commitment& commitment, Reals sum) {
  const Reals weights = State(kWeightsState);
  AddReals(weights, plan_.Weight(commitment.decision.members()), sum, weights);
  const auto residual = state_.extract(kResidualState);
  if (written_) return;
  if (residual) AddReals(weights, 1, Reals(residual.mapped()), weights);
  if (state_.count(kAverage) > 0) CopyReals(State(kAverage), weights);
}

void Slot::ForgetKnown() {
  for (auto each = state_.lower_bound(kKnown);
       each != state_.end() && absl::StartsWith(each->first, kKnown);) {
    each = state_.erase(each);
  }
}

}  // namespace gradwire
