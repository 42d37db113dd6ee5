
#include "cc/algorithm/arrays.h"

#include <ATen/ops/add.h>
#include <c10/core/GradMode.h>

#include <cstddef>
#include <vector>

#include "cc/codec/decoding.h"
#include "cc/codec/device_decoding.h"
#include "cc/codec/parallel.h"
#include "cc/codec/segment.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

template <class OnHost, class OnDevice>
void Decode(absl::Span<const proto::Segment> segments, const at::Tensor& array, OnHost on_host,
            OnDevice on_device) {
  if (array.is_cpu()) {
    const Reals whole(array);
    ForEachInParallel(segments.size(), [&](size_t i) {
      const Reals part = SegmentOf(whole, i);
      on_host(DecodedSegment::Trusted(segments[i], part.size()), part);
    });
    return;
  }
  for (const Stretch& stretch : StretchesOf(array.numel())) {
    std::vector<const proto::Segment*> some;
    for (const proto::Segment& each : segments.subspan(stretch.first_segment, stretch.segments))
      some.push_back(&each);
    on_device(DecodeOnDevice(some, stretch.size, array.device()), stretch.In(array));
  }
}

}  // namespace

void AddArrays(const at::Tensor& a, double factor, const at::Tensor& b, const at::Tensor& out) {
  if (!out.is_cpu()) {
    const c10::NoGradGuard no_grad;
    at::Tensor result = out;
    at::add_out(result, a, b, factor);
    return;
  }
  ForEachInParallel(SegmentCount(a.numel()),
                    [factor, x = Reals(a), y = Reals(b), z = Reals(out)](size_t i) {
                      AddReals(SegmentOf(x, i), factor, SegmentOf(y, i), SegmentOf(z, i));
                    });
}

// The product is rounded by itself, as the shards round theirs.
void AddSegments(absl::Span<const proto::Segment> segments, double factor,
                 const at::Tensor& array) {
  Decode(
      segments, array, [&](const DecodedSegment& sent, Reals part) { sent.AddTo(part, factor); },
      [&](const at::Tensor& sent, const at::Tensor& part) { part.add_(sent.mul_(factor)); });
}

void ClearSegments(absl::Span<const proto::Segment> segments, const at::Tensor& array) {
  Decode(
      segments, array, [](const DecodedSegment& sent, Reals part) { sent.ClearIn(part); },
      [](const at::Tensor& sent, const at::Tensor& part) { part.masked_fill_(sent.ne(0), 0); });
}

}  // namespace gradwire
