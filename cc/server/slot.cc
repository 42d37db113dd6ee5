#include "cc/server/slot.h"

#include <ATen/core/Tensor.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/optim/small_moments.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

using What = proto::ShardRequest::Read;

// They bound what a peer can load. An algorithm may also keep an array for each worker.
constexpr size_t kMostCommonArrays = 16;
constexpr size_t kLongestName = 64;

void Update(const ShardEnd& end, const Commitment& commitment, absl::Span<PartState> parts) {
  for (PartState& state : parts) {
    state.sends_whole = false;
    state.downlinks.clear();
    state.shared_update.reset();
  }
  end.Apply(commitment, parts);
}

// Whether such a read gets anything of the part.
bool Answers(What::What what, const PartState& state) {
  return what != What::NOTHING && what != What::SNAPSHOT &&
         (state.touched || what == What::WEIGHTS);
}

}  // namespace

Slot::Slot(const Plan& plan, const ShardEnd& end, uint64_t first)
    : plan_(plan),
      end_(&end),
      tensor_(plan.TensorOf(first)),
      first_(first),
      limit_(first + (tensor_.is_whole() ? SegmentCount(tensor_.size) : 1)),
      square_sums_(limit_ - first_) {
  for (uint64_t index = first_; index < limit_; ++index)
    parts_.push_back({index, plan.parts[index].length, tensor_.type});
}

absl::Status Slot::CheckName(const PartState& state, const std::string& name) const {
  const bool is_algorithms = absl::StartsWith(name, kExchangeStatePrefix) &&
                             name.size() <= kLongestName &&
                             state.arrays.size() < plan_.spec.workers() + kMostCommonArrays;
  const bool is_optimizers = absl::c_linear_search(tensor_.optimizer.State(), name) ||
                             (name == kEmaState && tensor_.optimizer.ema_decay);
  if (name != kWeightsState && name != kResidualState && !is_algorithms && !is_optimizers)
    return Invalid("this job has no state named ", Quoted(name));
  return absl::OkStatus();
}

absl::Status Slot::Load(const proto::Piece& piece) {
  const std::string& name = piece.state();
  const absl::MutexLock lock(&mutex_);
  PartState& state = parts_[piece.index() - first_];
  if (!name.empty()) GRADWIRE_RETURN_IF_ERROR(CheckName(state, name));
  GRADWIRE_ASSIGN_OR_RETURN(const DecodedSegment decoded,
                            DecodedSegment::Of(piece.segment(), state.length));
  if (name.empty() && state.arrays.count(kWeightsState) > 0) return absl::OkStatus();
  if (const std::optional<MomentFormat> format = SmallFormat(tensor_.optimizer, name)) {
    std::vector<float> values(state.length);
    decoded.CopyTo(Reals(values.data(), values.size()));
    PackMoments(*format, values.data(), values.size(), /*dither=*/0, state.Moment(name, *format));
  } else {
    decoded.CopyTo(state.Array(name.empty() ? kWeightsState : name));
  }
  state.touched |= !name.empty();
  return absl::OkStatus();
}

bool Slot::loaded() const {
  const absl::MutexLock lock(&mutex_);
  return absl::c_all_of(parts_,
                        [](const PartState& each) { return each.arrays.count(kWeightsState) > 0; });
}

size_t Slot::bytes() const {
  const absl::MutexLock lock(&mutex_);
  size_t total = 0;
  for (const PartState& state : parts_) {
    for (const auto& [name, array] : state.arrays) total += array.nbytes();
  }
  return total;
}

void Slot::Measure(const Commitment& commitment, proto::ShardReply& reply) const {
  const absl::MutexLock lock(&mutex_);
  for (const PartState& state : parts_) {
    if (const std::optional<double> sum = end().Measure(commitment, state))
      (*reply.mutable_square_sums())[state.index] = *sum;
  }
}

void Slot::Apply(const Commitment& commitment) {
  const absl::MutexLock lock(&mutex_);
  if (torn_) {
    throw std::runtime_error(absl::StrCat("update ", version_, " of \"", tensor_.name,
                                          "\" failed half way, probably for want of memory"));
  }
  if (version_ >= commitment.decision.version()) return;
  version_ = commitment.decision.version();
  torn_ = true;
  // It leaves the pushes in the cache for the update.
  for (size_t i = 0; plan_.terms.shards_measure && !plan_.shards_clip() && i < parts_.size(); ++i)
    square_sums_[i] = end().Measure(commitment, parts_[i]);
  Update(end(), commitment, absl::MakeSpan(parts_));
  torn_ = false;
  // The downlinks of other shards can then arrive in the same memory.
  for (const PartState& state : parts_) commitment.FreeSegmentsOf(state.index);
}

void Slot::Write(uint64_t index, const proto::Segment& weights) {
  const absl::MutexLock lock(&mutex_);
  PartState& state = parts_[index - first_];
  CopySegment(weights, state.Array(kWeightsState));
  state.touched = state.written = true;
  end().AfterWrite(state);
}

std::vector<proto::ShardCopy::Array> Slot::Export(uint64_t index) const {
  const absl::MutexLock lock(&mutex_);
  const PartState& state = parts_[index - first_];
  std::vector<proto::ShardCopy::Array> arrays;
  for (const auto& [name, values] : state.arrays) {
    proto::ShardCopy::Array& array = arrays.emplace_back();
    array.set_part(index);
    array.set_name(name);
    array.set_bytes(absl::MakeCordFromExternal(
        {static_cast<const char*>(values.const_data_ptr()), values.nbytes()}, [kept = values] {}));
    array.set_touched(state.touched);
    array.set_written(state.written);
  }
  return arrays;
}

absl::Status Slot::Import(const proto::ShardCopy::Array& array) {
  const std::string& name = array.name();
  const absl::MutexLock lock(&mutex_);
  PartState& state = parts_[array.part() - first_];
  if (state.arrays.count(name) == 0) GRADWIRE_RETURN_IF_ERROR(CheckName(state, name));
  if (const std::optional<MomentFormat> format = SmallFormat(tensor_.optimizer, name)) {
    state.Moment(name, *format);
  } else {
    state.Array(name);
  }
  const at::Tensor& values = state.arrays.at(name);
  if (array.bytes().size() != values.nbytes())
    return Invalid("the copy of ", Quoted(name), " has another size than segment ", array.part());
  char* next = static_cast<char*>(values.mutable_data_ptr());
  for (const absl::string_view chunk : array.bytes().Chunks()) next = absl::c_copy(chunk, next);
  state.touched = array.touched();
  state.written = array.written();
  return absl::OkStatus();
}

void Slot::SkipTo(uint64_t version) {
  const absl::MutexLock lock(&mutex_);
  version_ = version;
}

void Slot::CopyInto(Snapshot& snapshot) const {
  const absl::MutexLock lock(&mutex_);
  for (const PartState& state : parts_) snapshot.Add(state.index, Saved(state));
}

// Small moments travel in full, and Load packs them again.
TensorMap Slot::Saved(const PartState& state) const {
  if (!state.touched || tensor_.role == proto::JobSpec::Tensor::COPIED) return {};
  TensorMap arrays = state.arrays;
  for (auto& [name, array] : arrays)
    array = WidenState(array, name, static_cast<int64_t>(state.length));
  return arrays;
}

void Slot::Read(const What& read, uint32_t rank, const Commitment& last,
                proto::ShardReply& reply) const {
  const absl::MutexLock lock(&mutex_);
  What::What what = read.what();
  std::vector<PartState> settled;
  if (what == What::SETTLED) {
    settled = parts_;
    for (size_t i = 0; i < parts_.size(); ++i) {
      settled[i].arrays.erase(kWeightsState);
      settled[i].Array(kWeightsState, Reals(parts_[i].arrays.at(kWeightsState)));
    }
    Update(end(), last, absl::MakeSpan(settled));
    what = What::DOWNLINK;
  }
  for (const PartState& state : settled.empty() ? parts_ : settled) {
    const std::optional<double>& sum = square_sums_[state.index - first_];
    if (what == What::DOWNLINK && state.touched && sum)
      (*reply.mutable_square_sums())[state.index] = *sum;
    if (what != What::STATE || state.index - read.first_part() < read.parts())
      ReadPart(what, rank, state, reply);
  }
}

void Slot::ReadPart(What::What what, uint32_t rank, const PartState& state,
                    proto::ShardReply& reply) const {
  const auto add = [&](proto::Segment segment) -> proto::Piece& {
    proto::Piece& piece = *reply.add_pieces();
    piece.set_index(state.index);
    *piece.mutable_segment() = std::move(segment);
    return piece;
  };
  const auto add_array = [&](const at::Tensor& array) -> proto::Piece& {
    return add(plan_.synchronous ? BorrowedSegment(Reals(array), array)
                                 : CopiedSegment(Reals(array)));
  };

  if (!Answers(what, state)) return;
  if (what == What::STATE) {
    for (const auto& [name, array] : Saved(state)) add_array(array).set_state(name);
  } else if (what == What::EMA) {
    if (state.arrays.count(kEmaState) > 0) add_array(state.arrays.at(kEmaState));
  } else if (what != What::DOWNLINK || state.sends_whole || !plan_.synchronous) {
    add_array(state.arrays.at(what == What::RESULT ? end().Result(state) : kWeightsState))
        .set_whole(true);
    for (const auto& [name, array] : state.arrays) {
      if (what != What::WEIGHTS || !end().IsMirrored(name)) continue;
      proto::Piece& piece = add_array(array);
      piece.set_whole(true);
      piece.set_state(name);
    }
  } else if (const uint32_t key = state.downlinks.count(rank) > 0 ? rank : PartState::kEveryone;
             state.downlinks.count(key) > 0) {
    proto::Piece& piece = add(state.downlinks.at(key));
    if (state.shared_update) *piece.mutable_update() = *state.shared_update;
  }
}

}  // namespace gradwire
