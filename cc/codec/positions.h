#ifndef GRADWIRE_CC_CODEC_POSITIONS_H_
#define GRADWIRE_CC_CODEC_POSITIONS_H_

// Which elements of a segment have values, in the forms of compressed.proto.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/numeric/int128.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/codec/segment.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// Writes `positions` in the shortest form for a segment of `size` elements.
void PackPositions(Positions positions, size_t size, proto::Segment& segment);

// Returns the positions, or nothing if every element has a value. They last until
// this thread's next call. Returns InvalidArgument if they break the format.
absl::StatusOr<std::optional<Positions>> UnpackPositions(const proto::Segment& segment,
                                                         size_t size);

// SplitMix64 (Steele et al., 2014), which any reader can write in five lines.
class SplitMix {
 public:
  explicit SplitMix(uint64_t seed) : state_(seed) {}

  uint64_t Next() {
    uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }

  uint64_t Below(uint64_t bound) { return absl::Uint128High64(absl::uint128(Next()) * bound); }

 private:
  uint64_t state_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_POSITIONS_H_
