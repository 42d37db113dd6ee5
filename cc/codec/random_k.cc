#include <ATen/ops/empty.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codecs.h"
#include "cc/codec/device_encoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/parallel.h"
#include "cc/codec/positions.h"
#include "cc/codec/segment.h"
#include "cc/codec/share.h"
#include "cc/device/crossing.h"
#include "cc/device/pinned.h"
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
    const std::vector<proto::Segment> drawn = Draw(encoding.size(), encoding.options().key);
    const float scale = ScaleFor(encoding.size(), encoding.options().contract);
    ForEachInParallel(encoding.segments(), [&](size_t segment) {
      thread_local Scratch<float> room;
      const absl::Span<const float> values = encoding.Read(segment);
      if (!encoding.Expect(AllFinite(values.data(), values.size()))) return;
      const Positions positions = PositionsOf(drawn[segment], values.size());
      float* kept = room.get();
      for (size_t i = 0; i < positions.size(); ++i) kept[i] = values[positions[i]];
      encoding.Emit(segment, WithValues(drawn[segment], kept, scale));
    });
  }

  bool HasDeviceForm() const override { return true; }

  void EncodeOnDevice(DeviceEncoding& encoding) const override {
    const std::vector<proto::Segment> drawn = Draw(encoding.size(), encoding.options().key);
    const float scale = ScaleFor(encoding.size(), encoding.options().contract);
    for (const Stretch& stretch : StretchesOf(encoding.size())) {
      const auto own = absl::MakeSpan(drawn).subspan(stretch.first_segment);
      std::vector<size_t> starts = {0};
      for (size_t nth = 0; nth < stretch.segments; ++nth)
        starts.push_back(starts.back() + own[nth].count());
      std::vector<int32_t> indices(starts.back());
      ForEachInParallel(stretch.segments, [&](size_t nth) {
        size_t next = starts[nth];
        for (const uint16_t position : PositionsOf(own[nth], SegmentLength(stretch.size, nth)))
          indices[next++] = static_cast<int32_t>(nth * kSegmentSize + position);
      });
      const at::Tensor x = encoding.Read(stretch);
      at::Tensor kept =
          indices.empty() ? at::empty({0}, at::kFloat)
                          : x.index_select(0, Upload(BytesOf(indices), x.device()).view(at::kInt));
      FetchAll({&kept, 1});
      float* values = Reals(kept).floats();
      encoding.Emit(stretch,
                    [&](size_t nth) { return WithValues(own[nth], values + starts[nth], scale); });
    }
  }

 private:
  // Returns each segment with its positions, and no values.
  std::vector<proto::Segment> Draw(size_t size, uint64_t key) const {
    SplitMix random(key);
    const std::vector<uint32_t> counts = DrawCounts(size, share_.Times(size), random);
    std::vector<proto::Segment> drawn(counts.size());
    for (size_t segment = 0; segment < counts.size(); ++segment) {
      drawn[segment].set_seed(DeriveKey(key, segment));
      drawn[segment].set_count(counts[segment]);
    }
    return drawn;
  }

  static Positions PositionsOf(const proto::Segment& drawn, size_t size) {
    return UnpackPositions(drawn, size).value().value_or(Positions());
  }

  float ScaleFor(size_t size, bool contract) const {
    return static_cast<float>(contract ? 1 : 1 + Variance(size).value_or(0));
  }

  proto::Segment WithValues(proto::Segment drawn, float* kept, float scale) const {
    Scale(kept, scale, drawn.count(), kept);
    PackValues({kept, drawn.count()}, precision_, drawn);
    return drawn;
  }

  const Share share_;
  const Precision precision_;
};

}  // namespace

absl::StatusOr<CodecPtr> RandomK(double share, Precision values) {
  GRADWIRE_ASSIGN_OR_RETURN(const Share checked, Share::Of(share));
  return std::make_shared<RandomKCodec>(checked, values);
}

}  // namespace gradwire
