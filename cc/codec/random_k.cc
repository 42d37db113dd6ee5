#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codecs.h"
#include "cc/codec/encoding.h"
#include "cc/codec/parallel.h"
#include "cc/codec/positions.h"
#include "cc/codec/segment.h"
#include "cc/codec/share.h"
#include "cc/kernels/array_math.h"
#include "cc/kernels/philox.h"
#include "proto/compressed.pb.h"

namespace gradwire {
namespace {

// Returns how many of a uniform subset fall into each segment.
std::vector<uint32_t> DrawCounts(size_t size, size_t kept, SplitMix& random) {
  std::vector<uint32_t> counts(SegmentCount(size));
  if (counts.size() == 1) return {static_cast<uint32_t>(kept)};
  // Only the counts matter, so what is taken can be thought of as the start of
  // each segment. Drawing the smaller side keeps repeats few.
  const bool draw_others = kept > size / 2;
  for (size_t left = draw_others ? size - kept : kept; left > 0;) {
    const size_t index = random.Below(size);
    uint32_t& count = counts[index / kSegmentSize];
    if (index % kSegmentSize < count) continue;
    ++count;
    --left;
  }
  for (size_t i = 0; draw_others && i < counts.size(); ++i)
    counts[i] = SegmentLength(size, i) - counts[i];
  return counts;
}

class RandomKCodec : public Codec {
 public:
  RandomKCodec(Share share, Precision precision) : share_(share), precision_(precision) {}

  std::string Spec() const override {
    return absl::StrCat("randomk:", share_.value(), ValuesOption(precision_));
  }

  Loss loss() const override {
    return precision_ >= Precision::kInt4 ? Loss::kBiased : Loss::kUnbiased;
  }

  std::optional<double> Variance(size_t size) const override {
    if (loss() == Loss::kBiased) return std::nullopt;
    return size == 0 ? 0 : static_cast<double>(size) / static_cast<double>(share_.Times(size)) - 1;
  }

  void Encode(Encoding& encoding) const override {
    const uint64_t key = encoding.options().key;
    SplitMix random(key);
    const std::vector<uint32_t> counts =
        DrawCounts(encoding.size(), share_.Times(encoding.size()), random);
    const double scale =
        encoding.options().contract ? 1 : 1 + Variance(encoding.size()).value_or(0);
    ForEachInParallel(encoding.segments(), [&](size_t segment) {
      thread_local Scratch<float> room;
      const absl::Span<const float> values = encoding.Read(segment);
      if (!encoding.Expect(AllFinite(values.data(), values.size()))) return;
      proto::Segment message;
      message.set_seed(DeriveKey(key, segment));
      message.set_count(counts[segment]);
      const Positions positions =
          UnpackPositions(message, values.size()).value().value_or(Positions());
      float* kept = room.get();
      for (size_t i = 0; i < positions.size(); ++i) kept[i] = values[positions[i]];
      Scale(kept, static_cast<float>(scale), positions.size(), kept);
      PackValues({kept, positions.size()}, precision_, message);
      encoding.Emit(segment, std::move(message));
    });
  }

 private:
  const Share share_;
  const Precision precision_;
};

}  // namespace

absl::StatusOr<CodecPtr> RandomK(double share, Precision values) {
  GRADWIRE_ASSIGN_OR_RETURN(const Share checked, Share::Of(share));
  return std::make_shared<RandomKCodec>(checked, values);
}

}  // namespace gradwire
