#include "cc/algorithm/parameter_shard_end.h"

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/strings/string_view.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/codec.h"
#include "cc/codec/compression.h"
#include "cc/codec/segment.h"
#include "cc/kernels/flush_denormals.h"
#include "cc/kernels/sum_squares.h"
#include "cc/local/push.h"
#include "cc/optim/optimizer.h"
#include "cc/tensor/host_memory.h"
#include "proto/cluster.pb.h"
#include "proto/compressed.pb.h"

namespace gradwire {
namespace {

constexpr const char* kAverage = "exchange-average";

thread_local RealScratch sum_room;

// Returns every push's values, or none unless all are plain floats.
absl::InlinedVector<Reals, 8> PlainPushes(const Commitment& commitment, const PartState& state) {
  absl::InlinedVector<Reals, 8> all;
  for (const proto::Segment* each : commitment.SegmentsOf(state.index)) {
    if (const float* values = PlainFloats(*each, state.length))
      all.emplace_back(const_cast<float*>(values), state.length);
  }
  if (all.size() != commitment.pushes.size()) all.clear();
  return all;
}

// Adds up the pushes, and returns their number.
size_t Sum(const Commitment& commitment, const PartState& state, Reals sum) {
  size_t count = 0;
  for (const proto::Segment* each : commitment.SegmentsOf(state.index)) {
    const DecodedSegment decoded = DecodedSegment::Trusted(*each, sum.size());
    count++ == 0 ? decoded.CopyTo(sum) : decoded.AddTo(sum);
  }
  return count;
}

}  // namespace

bool ParameterShardEnd::IsUsable(const DecodedSegment& pushed) const {
  // The size of what a worker measures is for that worker to judge.
  if (!plan_.terms.shards_measure) return pushed.IsFinite();
  return !IsUnusable(SquareSum(pushed.values()), tensor_.type, tensor_.optimizer,
                     plan_.shards_clip());
}

std::optional<double> ParameterShardEnd::Measure(const Commitment& commitment,
                                                 const PartState& state) const {
  if (!Rate(commitment)) return std::nullopt;
  const ScopedFlushDenormals flush;
  const double weight = plan_.Weight(commitment.decision.members());
  absl::InlinedVector<const float*, 8> terms;
  for (const Reals& each : PlainPushes(commitment, state)) terms.push_back(each.floats());
  if (!terms.empty()) return weight * weight * SumSquares(terms, 0, state.length);
  const Reals sum = sum_room.Like(Reals(state.arrays.at(kWeightsState)));
  return Sum(commitment, state, sum) == 0 ? 0 : weight * weight * SquareSum(sum);
}

void ParameterShardEnd::Apply(const Commitment& commitment, absl::Span<PartState> parts) const {
  const ScopedFlushDenormals flush;
  const std::optional<double> rate = Rate(commitment);
  if (rate && !commitment.decision.settles() && tensor_.optimizer.IsWhole()) {
    StepWhole(commitment, *rate, parts);
    return;
  }
  for (PartState& state : parts) ApplyToPart(commitment, rate, state);
}

void ParameterShardEnd::StepWhole(const Commitment& commitment, double rate,
                                  absl::Span<PartState> parts) const {
  const at::Tensor gradient = HostEmpty(tensor_.shape, tensor_.type);
  double factor = 1;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Reals sum = SegmentOf(Reals(gradient), i);
    if (Sum(commitment, parts[i], sum) == 0) ZeroReals(sum);
    factor = Reduce(commitment, sum, parts[i]);
  }
  const PartUpdate update = UpdateFor(commitment, rate, factor);
  const at::Tensor whole = update.RunWhole(gradient, parts);
  for (size_t i = 0; i < parts.size(); ++i) {
    const Reals updated = SegmentOf(Reals(whole), i);
    update.MoveEma(updated, parts[i]);
    UpdateAndSend(plan_, commitment, parts[i], [&](Reals weights) { CopyReals(updated, weights); });
    Average(commitment, parts[i]);
    Conclude(commitment, /*stepped=*/true, parts[i]);
  }
}

void ParameterShardEnd::ApplyToPart(const Commitment& commitment, std::optional<double> rate,
                                    PartState& state) const {
  const bool settles = commitment.decision.settles();
  const auto plain = rate && !settles && state.type == at::kFloat && ReducesBySum()
                         ? PlainPushes(commitment, state)
                         : absl::InlinedVector<Reals, 8>();
  if (rate && !plain.empty() && tensor_.rule.down->loss() == Codec::Loss::kNone &&
      !plan_.compression.average_from) {
    Step(commitment, *rate, Factor(commitment), plain, state);
  } else {
    const Reals sum = sum_room.Like(state.Array(kWeightsState));
    const bool pushed = Sum(commitment, state, sum) > 0;
    if (!pushed && !state.touched && !rate) return;
    if (!pushed) ZeroReals(sum);
    if (settles) {
      Settle(commitment, sum, state);
    } else if (rate || pushed) {
      const double factor = Reduce(commitment, sum, state);
      if (rate) Step(commitment, *rate, factor, {sum}, state);
    }
  }
  Conclude(commitment, rate.has_value(), state);
}

void ParameterShardEnd::Conclude(const Commitment& commitment, bool stepped,
                                 PartState& state) const {
  state.touched = true;
  state.written = state.written && !stepped;
  state.sends_whole |=
      (commitment.decision.settles() && !commitment.decision.coarse()) ||
      (commitment.begins_view && plan_.compression.downlink != Compression::Downlink::kGradient);
  if (state.sends_whole) ForgetKnown(state);
}

void ParameterShardEnd::AfterWrite(PartState& state) const { ForgetKnown(state); }

const char* ParameterShardEnd::Result(const PartState& state) const {
  return !state.written && state.arrays.count(kAverage) > 0 ? kAverage : kWeightsState;
}

// The workers of a step on gradients agree on their rates.
std::optional<double> ParameterShardEnd::Rate(const Commitment& commitment) const {
  if (commitment.pushes.empty()) return std::nullopt;
  const auto& rates = commitment.pushes[0]->rates;
  const auto found = rates.find(number_);
  return found == rates.end() ? std::nullopt : std::optional(found->second);
}

double ParameterShardEnd::Factor(const Commitment& commitment) const {
  return plan_.Weight(commitment.decision.members()) / plan_.compression.participation;
}

void ParameterShardEnd::Step(const Commitment& commitment, double rate, double factor,
                             absl::Span<const Reals> gradients, PartState& state) const {
  const uint64_t first = plan_.parts[state.index].index * kSegmentSize;
  UpdateAndSend(plan_, commitment, state, [&](Reals weights) {
    UpdateFor(commitment, rate, factor).Run(gradients, first, weights, state);
  });
  Average(commitment, state);
}

PartUpdate ParameterShardEnd::UpdateFor(const Commitment& commitment, double rate,
                                        double factor) const {
  const proto::Decision& decision = commitment.decision;
  PartUpdate update{tensor_.optimizer, commitment.update_count, rate};
  update.optimizer.rescale *= factor * (decision.has_clip_factor() ? decision.clip_factor() : 1);
  return update;
}

void ParameterShardEnd::Average(const Commitment& commitment, PartState& state) const {
  const proto::Decision& decision = commitment.decision;
  const std::optional<int64_t>& from = plan_.compression.average_from;
  if (!from || decision.position().steps() < *from) return;
  const int64_t before = (decision.position().steps() - *from) / plan_.terms.period;
  const Reals weights = state.Array(kWeightsState);
  const Reals average = state.Array(kAverage, weights);
  const Reals difference = sum_room.Like(weights);
  AddReals(weights, -1, average, difference);
  AddReals(average, 1 / (static_cast<double>(before) + 1), difference, average);
}

void ParameterShardEnd::Settle(const Commitment& commitment, Reals sum, PartState& state) const {
  const Reals weights = state.Array(kWeightsState);
  const double weight = plan_.Weight(commitment.decision.members());
  const auto residual = state.arrays.extract(kResidualState);
  if (commitment.decision.coarse()) {
    ScaleReals(sum, weight, sum);
    if (residual && !state.written) AddReals(sum, 1, Reals(residual.mapped()), sum);
    SendLast(plan_, sum, state);
    return;
  }
  AddReals(weights, weight, sum, weights);
  if (state.written) return;
  if (residual) AddReals(weights, 1, Reals(residual.mapped()), weights);
  if (state.arrays.count(kAverage) > 0) CopyReals(state.Array(kAverage), weights);
}

}  // namespace gradwire
