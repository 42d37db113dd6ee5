#include <cstdint>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/algorithm/parameter_shard_end.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/codec.h"
#include "cc/codec/compression.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"

namespace gradwire {
namespace {

// What workers know of the weights, under a model downlink. A rank follows it.
constexpr const char* kKnown = "exchange-known-";

thread_local RealScratch updated_room;
thread_local RealScratch difference_room;

// Encodes `target` less `base`, as the downlink of `rank`. Returns nothing if training has
// diverged, which the workers then see as they would with no codec.
std::optional<DecodedSegment> SendDifference(const Plan& plan, const Commitment& commitment,
                                             uint32_t rank, Reals target, Reals base,
                                             EncodeOptions options, PartState& state) {
  const Reals difference = difference_room.Like(base);
  AddReals(target, -1, base, difference);
  options.key = plan.Key(Plan::Stream::kDownlink, commitment.decision.position().attempts(),
                         rank == PartState::kEveryone ? 0 : rank, state.index);
  auto encoded = EncodeSegments(*plan.TensorOf(state.index).rule.down, difference, options);
  state.sends_whole = !encoded;
  if (!encoded) return std::nullopt;
  return DecodedSegment::Trusted(state.downlinks[rank] = std::move(encoded->front()), base.size());
}

}  // namespace

void UpdateAndSend(const Plan& plan, const Commitment& commitment, PartState& state,
                   absl::FunctionRef<void(Reals weights)> update) {
  const Rule& rule = plan.TensorOf(state.index).rule;
  const Reals weights = state.Array(kWeightsState);
  if (rule.down->loss() == Codec::Loss::kNone) {
    update(weights);
    state.sends_whole = true;
    return;
  }

  if (plan.compression.downlink == Compression::Downlink::kGradient) {
    const Reals updated = updated_room.Like(weights);
    CopyReals(weights, updated);
    update(updated);
    EncodeOptions options{0, rule.down_feedback};
    if (rule.down_feedback) options.addend = options.remainder = state.Array(kResidualState);
    if (const auto sent = SendDifference(plan, commitment, PartState::kEveryone, updated, weights,
                                         options, state)) {
      sent->AddTo(weights);
    } else {
      CopyReals(updated, weights);
      state.arrays.erase(kResidualState);
    }
    return;
  }

  const bool for_each = plan.compression.downlink == Compression::Downlink::kModelForEach;
  std::map<uint32_t, Reals> known_by_rank;
  for (const auto& push : commitment.pushes) {
    known_by_rank[for_each ? push->id.rank() : PartState::kEveryone] =
        state.Array(absl::StrCat(kKnown, for_each ? push->id.rank() : 0), weights);
  }
  update(weights);
  for (const auto& [rank, known] : known_by_rank) {
    const auto sent = SendDifference(plan, commitment, rank, weights, known, {}, state);
    if (!sent) return;
    sent->AddTo(known, MemoryRate(*rule.down, weights.size()));
  }
}

void SendLast(const Plan& plan, Reals change, PartState& state) {
  const Reals weights = state.Array(kWeightsState);
  auto encoded = EncodeSegments(*plan.compression.last, change, {});
  state.sends_whole = !encoded;
  if (!encoded) {
    AddReals(weights, 1, change, weights);
    return;
  }
  const proto::Segment& sent = state.downlinks[PartState::kEveryone] = std::move(encoded->front());
  DecodedSegment::Trusted(sent, weights.size()).AddTo(weights);
}

void ForgetKnown(PartState& state) {
  for (auto each = state.arrays.lower_bound(kKnown);
       each != state.arrays.end() && absl::StartsWith(each->first, kKnown);) {
    each = state.arrays.erase(each);
  }
}

}  // namespace gradwire
