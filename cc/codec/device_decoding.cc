
#include "cc/codec/device_decoding.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <optional>

#include "cc/codec/decoding.h"
#include "cc/codec/parallel.h"
#include "cc/codec/segment.h"
#include "cc/device/bucket.h"
#include "cc/device/pinned.h"

namespace gradwire {

std::vector<Stretch> StretchesOf(int64_t size) {
  std::vector<Stretch> stretches;
  for (int64_t first = 0; first < size; first += kBucketElements) {
    const int64_t length = std::min(kBucketElements, size - first);
    stretches.push_back({first / kSegmentSize, SegmentCount(length), first, length});
  }
  return stretches;
}

at::Tensor DecodeOnDevice(absl::Span<const proto::Segment* const> segments, int64_t size,
                          at::Device device) {
  std::vector<size_t> starts = {0};
  for (size_t i = 0; i < segments.size(); ++i) {
    const proto::Segment* each = segments[i];
    size_t sent = 0;
    if (each != nullptr)
      sent = each->positions_case() == proto::Segment::POSITIONS_NOT_SET ? SegmentLength(size, i)
                                                                         : each->count();
    starts.push_back(starts.back() + sent);
  }
  const auto count = static_cast<int64_t>(starts.back());
  // Past a half, the positions would cost more than the zeros.
  const bool sends_all = 2 * count >= size;
  const at::Tensor values = PinnedEmpty({sends_all ? size : count}, at::kFloat, device);
  const at::Tensor indices = PinnedEmpty({sends_all ? 0 : count}, at::kInt, device);
  const Reals room(values);
  auto* const index_room = indices.mutable_data_ptr<int32_t>();
  ForEachInParallel(segments.size(), [&](size_t i) {
    if (sends_all) {
      segments[i] != nullptr ? CopySegment(*segments[i], SegmentOf(room, i))
                             : ZeroReals(SegmentOf(room, i));
    } else if (starts[i + 1] > starts[i]) {
      const DecodedSegment decoded = DecodedSegment::Trusted(*segments[i], SegmentLength(size, i));
      const std::optional<Positions>& positions = decoded.positions();
      CopyReals(decoded.values(), room.Part(starts[i], decoded.values().size()));
      for (size_t j = 0; j < decoded.values().size(); ++j)
        index_room[starts[i] + j] =
            static_cast<int32_t>(i * kSegmentSize + (positions ? (*positions)[j] : j));
    }
  });
  at::Tensor sent = values.to(device, at::kFloat, /*non_blocking=*/true);
  if (sends_all) return sent;
  return at::zeros({size}, sent.options())
      .scatter_(0, indices.to(device, at::kInt, /*non_blocking=*/true).to(at::kLong), sent);
}

}  // namespace gradwire
