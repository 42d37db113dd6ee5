#ifndef GRADWIRE_CC_CODEC_SEGMENT_H_
#define GRADWIRE_CC_CODEC_SEGMENT_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/types/span.h"
#include "cc/tensor/reals.h"

namespace gradwire {

// A tensor is encoded, sent and sharded in segments of this many elements.
inline constexpr size_t kSegmentSize = 65536;

inline size_t SegmentCount(size_t elements) { return (elements + kSegmentSize - 1) / kSegmentSize; }

inline size_t SegmentLength(size_t elements, size_t segment) {
  return std::min(kSegmentSize, elements - segment * kSegmentSize);
}

inline Reals SegmentOf(Reals tensor, size_t segment) {
  return tensor.Part(segment * kSegmentSize, SegmentLength(tensor.size(), segment));
}

// Positions within a segment, in increasing order.
using Positions = absl::Span<const uint16_t>;

// Room for a segment's worth of T and a little more, made at its first use. As a
// thread_local, it stays in the cache from one segment to the next.
template <class T, size_t kSize = kSegmentSize>
class Scratch {
 public:
  T* get() {
    if (!room_) room_.reset(new Room);  // NOLINT(modernize-make-unique): that would zero it.
    return room_->items.data();
  }

 private:
  struct alignas(64) Room {
    std::array<T, kSize + 64> items;
  };

  std::unique_ptr<Room> room_;
};

// The same for either kind of Reals.
class RealScratch {
 public:
  Reals Like(Reals other) {
    return other.wide() ? Reals(doubles_.get(), other.size()) : Reals(floats_.get(), other.size());
  }

 private:
  Scratch<float> floats_;
  Scratch<double> doubles_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_SEGMENT_H_
