#ifndef GRADWIRE_CC_CODEC_DECODING_H_
#define GRADWIRE_CC_CODEC_DECODING_H_

#include <cstddef>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/codec/segment.h"
#include "cc/tensor/reals.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// A segment's values and their positions. It lasts as long as the message, and
// until this thread decodes another.
class DecodedSegment {
 public:
  // Returns InvalidArgument unless `segment` is a valid one of `size` elements.
  // Its values may still be NaN or infinite.
  static absl::StatusOr<DecodedSegment> Of(const proto::Segment& segment, size_t size);

  // For a segment that was made here, or that Of has accepted. Throws if it is bad.
  static DecodedSegment Trusted(const proto::Segment& segment, size_t size) {
    return Of(segment, size).value();
  }

  // Without the zeros that a sparse segment leaves out.
  Reals values() const { return values_; }

  // Nothing if every element has a value.
  const std::optional<Positions>& positions() const { return positions_; }

  bool IsFinite() const { return AreFinite(values_); }

  // sum += factor * this. A sparse segment touches only its own positions.
  void AddTo(Reals sum, double factor = 1) const;

  void CopyTo(Reals out) const;

  // Zeroes the elements of `out` at which this has a value other than zero.
  void ClearIn(Reals out) const;

 private:
  DecodedSegment(std::optional<Positions> positions, Reals values)
      : positions_(positions), values_(values) {}

  template <class Apply>
  void ForEach(Reals target, Apply apply) const;

  std::optional<Positions> positions_;
  Reals values_;
};

// As Of, and as Trusted and then CopyTo, but with no extra copy of plain floats.
absl::Status CheckSegment(const proto::Segment& segment, size_t size);
void CopySegment(const proto::Segment& segment, Reals out);

// Returns the segment's own memory if that is `size` plain floats in a row, and otherwise null.
const float* PlainFloats(const proto::Segment& segment, size_t size);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_DECODING_H_
