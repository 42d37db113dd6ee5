#include "cc/server/slot.h"

#include <ATen/core/Tensor.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

using What = proto::ShardRequest::Read;

// They bound what a peer can load. An algorithm may also keep an array for each worker.
constexpr size_t kMostCommonArrays = 16;
constexpr size_t kLongestName = 64;

void Update(const ShardEnd& end, const Commitment& commitment, PartState& state) {
  state.sends_whole = false;
  state.downlinks.clear();
  end.Apply(commitment, state);
}

}  // namespace

absl::Status Slot::Load(const proto::Piece& piece) {
  const std::string& name = piece.state();
  const absl::MutexLock lock(&mutex_);
  const bool is_algorithms = absl::StartsWith(name, kExchangeStatePrefix) &&
                             name.size() <= kLongestName &&
                             state_.arrays.size() < plan_.spec.workers() + kMostCommonArrays;
  if (!name.empty() && name != kWeightsState && name != kResidualState && !is_algorithms &&
      !absl::c_linear_search(plan_.shard_optimizer.State(), name))
    return Invalid("this job has no state named ", Quoted(name));
  GRADWIRE_ASSIGN_OR_RETURN(const DecodedSegment decoded,
                            DecodedSegment::Of(piece.segment(), state_.length));
  if (name.empty() && state_.arrays.count(kWeightsState) > 0) return absl::OkStatus();
  decoded.CopyTo(state_.Array(name.empty() ? kWeightsState : name));
  state_.touched |= !name.empty();
  return absl::OkStatus();
}

bool Slot::loaded() const {
  const absl::MutexLock lock(&mutex_);
  return state_.arrays.count(kWeightsState) > 0;
}

size_t Slot::bytes() const {
  const absl::MutexLock lock(&mutex_);
  return state_.arrays.size() * state_.length * c10::elementSize(state_.type);
}

std::optional<double> Slot::Measure(const Commitment& commitment) const {
  const absl::MutexLock lock(&mutex_);
  return end_.Measure(commitment, state_);
}

void Slot::Apply(const Commitment& commitment) {
  const absl::MutexLock lock(&mutex_);
  if (torn_) {
    throw std::runtime_error(absl::StrCat("update ", version_, " of \"",
                                          plan_.TensorOf(index_).name,
                                          "\" failed half way, probably for want of memory"));
  }
  if (version_ >= commitment.decision.version()) return;
  version_ = commitment.decision.version();
  torn_ = true;
  // It leaves the pushes in the cache for the update.
  if (plan_.terms.shards_measure && !plan_.shards_clip())
    square_sum_ = end_.Measure(commitment, state_);
  Update(end_, commitment, state_);
  torn_ = false;
  // The downlinks of other shards can then arrive in the same memory.
  commitment.FreeSegmentsOf(index_);
}

void Slot::Write(const proto::Segment& weights) {
  const absl::MutexLock lock(&mutex_);
  CopySegment(weights, state_.Array(kWeightsState));
  state_.touched = state_.written = true;
  end_.AfterWrite(state_);
}

void Slot::CopyInto(Snapshot& snapshot) const {
  const absl::MutexLock lock(&mutex_);
  snapshot.Add(index_, Saved());
}

TensorMap Slot::Saved() const {
  const bool is_copied = plan_.TensorOf(index_).role == proto::JobSpec::Tensor::COPIED;
  return state_.touched && !is_copied ? state_.arrays : TensorMap();
}

void Slot::Read(What::What what, uint32_t rank, const Commitment& last,
                proto::ShardReply& reply) const {
  const absl::MutexLock lock(&mutex_);
  std::optional<PartState> settled;
  if (what == What::SETTLED) {
    settled = state_;
    settled->arrays.erase(kWeightsState);
    settled->Array(kWeightsState, Reals(state_.arrays.at(kWeightsState)));
    Update(end_, last, *settled);
    what = What::DOWNLINK;
  }
  const PartState& state = settled ? *settled : state_;
  const auto add = [&](proto::Segment segment) -> proto::Piece& {
    proto::Piece& piece = *reply.add_pieces();
    piece.set_index(index_);
    *piece.mutable_segment() = std::move(segment);
    return piece;
  };
  const auto add_array = [&](const at::Tensor& array) -> proto::Piece& {
    return add(plan_.synchronous ? BorrowedSegment(Reals(array), array)
                                 : CopiedSegment(Reals(array)));
  };

  if (what == What::NOTHING || what == What::SNAPSHOT || (!state.touched && what != What::WEIGHTS))
    return;
  if (what == What::DOWNLINK && square_sum_) (*reply.mutable_square_sums())[index_] = *square_sum_;
  if (what == What::STATE) {
    for (const auto& [name, array] : Saved()) add_array(array).set_state(name);
  } else if (what != What::DOWNLINK || state.sends_whole || !plan_.synchronous) {
    add_array(state.arrays.at(what == What::RESULT ? end_.Result(state) : kWeightsState))
        .set_whole(true);
  } else if (const uint32_t key = state.downlinks.count(rank) > 0 ? rank : PartState::kEveryone;
             state.downlinks.count(key) > 0) {
    add(state.downlinks.at(key));
  }
}

}  // namespace gradwire
