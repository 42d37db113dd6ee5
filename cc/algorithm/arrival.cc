
#include "cc/algorithm/arrival.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <utility>

#include "cc/codec/decoding.h"
#include "cc/codec/device_decoding.h"
#include "cc/codec/segment.h"
#include "cc/device/bucket.h"

namespace gradwire {

Arrival::Arrival(at::Tensor weights, at::Tensor known, const Codec& codec)
    : weights_(std::move(weights)),
      known_(std::move(known)),
      codec_(codec),
      host_weights_(weights_.is_cpu() ? weights_ : at::Tensor()),
      host_known_(weights_.is_cpu() ? known_ : at::Tensor()),
      pieces_(weights_.is_cpu() ? 0 : SegmentCount(weights_.numel())) {}

void Arrival::Receive(size_t segment, const proto::Piece& piece) {
  if (!pieces_.empty()) {
    pieces_[segment] = &piece;
    return;
  }
  const Reals weights = SegmentOf(host_weights_, segment);
  const Reals known = SegmentOf(host_known_, segment);
  if (piece.whole()) {
    CopySegment(piece.segment(), weights);
    if (!known.empty()) CopyReals(weights, known);
    return;
  }
  const DecodedSegment change = DecodedSegment::Trusted(piece.segment(), weights.size());
  if (!known.empty()) {
    CopyReals(known, weights);
    change.AddTo(known, MemoryRate(codec_, weights.size()));
  }
  change.AddTo(weights);
}

const at::Tensor& Arrival::Finish() {
  const size_t size = weights_.numel();
  // A shorter segment may have a rate of its own.
  const auto are_alike = [&](size_t a, size_t b) {
    return pieces_[b] != nullptr && pieces_[a]->whole() == pieces_[b]->whole() &&
           (!known_.defined() || SegmentLength(size, a) == SegmentLength(size, b));
  };
  for (size_t first = 0, end = 1; first < pieces_.size(); first = end++) {
    if (pieces_[first] == nullptr) continue;
    while (end < std::min(pieces_.size(), first + kBucketElements / kSegmentSize) &&
           are_alike(first, end))
      ++end;
    ApplyOnDevice(first, end - first);
  }
  return weights_;
}

// Each operation rounds as the shards' does, so that both ends keep the same bits.
void Arrival::ApplyOnDevice(size_t first_segment, size_t segments) const {
  const c10::NoGradGuard no_grad;
  const auto first = static_cast<int64_t>(first_segment * kSegmentSize);
  const Stretch stretch{
      first_segment, segments, first,
      std::min(static_cast<int64_t>(segments * kSegmentSize), weights_.numel() - first)};
  std::vector<const proto::Segment*> messages(segments);
  for (size_t i = 0; i < segments; ++i) messages[i] = &pieces_[first_segment + i]->segment();
  const at::Tensor decoded = DecodeOnDevice(messages, stretch.size, weights_.device());
  const at::Tensor weights = stretch.In(weights_);
  const at::Tensor known = known_.defined() ? stretch.In(known_) : known_;
  if (pieces_[first_segment]->whole()) {
    weights.copy_(decoded);
    if (known.defined()) known.copy_(decoded);
    return;
  }
  if (known.defined()) {
    weights.copy_(known);
    known.add_(decoded.mul(MemoryRate(codec_, SegmentLength(stretch.size, 0))));
  }
  weights.add_(decoded);
}

}  // namespace gradwire
