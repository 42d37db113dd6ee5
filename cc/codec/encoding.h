#ifndef GRADWIRE_CC_CODEC_ENCODING_H_
#define GRADWIRE_CC_CODEC_ENCODING_H_

#include <ATen/core/Tensor.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "cc/codec/codec.h"
#include "cc/codec/segment.h"
#include "cc/codec/values.h"
#include "cc/tensor/reals.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// What is encoded is x = values + factor * addend. All are read once.
struct EncodeOptions {
  // Decides every random choice.
  uint64_t key = 0;
  // Error feedback needs an unbiased codec scaled by 1 / (1 + omega).
  bool contract = false;
  // From 0 to 1: how far top-k has come from a quarter down to its own share.
  double warm_up = 1;

  Reals addend;
  double factor = 1;
  // Gets x less what was encoded. It is needed if there is an addend, and may be
  // the addend itself, which is then spoilt if x is not finite.
  Reals remainder;
};

// Returns a message for each segment, or nothing if x holds a NaN or an infinity.
// The bytes do not depend on the number of threads or the width of the vectors.
// A single segment takes only the calling thread. Throws std::bad_alloc.
std::optional<std::vector<proto::Segment>> EncodeSegments(const Codec& codec, Reals values,
                                                          const EncodeOptions& options);

// Return a segment that is exactly `values`, finite or not. The second does not
// copy them, and keeps `owner` for as long as the bytes are in use.
proto::Segment CopiedSegment(Reals values);
proto::Segment BorrowedSegment(Reals values, at::Tensor owner);

// Returns a segment of `size` elements that has these values, and zeros elsewhere.
proto::Segment SparseSegment(Positions positions, size_t size, absl::Span<const float> values,
                             Precision precision);

// Returns `message`, or the plain numbers that it stands for if those are shorter.
proto::Segment Shortest(proto::Segment message, size_t size);

// Some elements of one segment, in order.
struct SparseValues {
  std::vector<uint16_t> positions;
  std::vector<float> values;
};

// One float32 tensor on its way through a Codec. Different threads may work on
// different segments.
class Encoding {
 public:
  Encoding(Reals values, const EncodeOptions& options);

  size_t size() const { return values_.size(); }
  size_t segments() const { return messages_.size(); }
  const EncodeOptions& options() const { return options_; }

  // One element of x. Call it before any Read or Above.
  float At(size_t index) const;

  // A segment of x, valid until it is emitted. The first call computes it, which
  // leaves it in the cache.
  absl::Span<const float> Read(size_t segment);

  // The elements of a segment of x whose keys are above `key`. If it is the first to read that
  // segment, it computes it in the same pass.
  SparseValues Above(size_t segment, int32_t key);

  // Takes a finished segment, or the plain numbers if those are shorter.
  void Emit(size_t segment, proto::Segment message);

  // Emits these values, and zeros elsewhere.
  void Emit(size_t segment, Positions positions, absl::Span<const float> values,
            Precision precision);

  // Returns `finite`, and fails the encoding if it is false.
  bool Expect(bool finite) {
    if (!finite) failed_ = true;
    return finite;
  }
  bool failed() const { return failed_; }

  std::vector<proto::Segment> Finish() && { return std::move(messages_); }

 private:
  const Reals values_;
  const EncodeOptions& options_;
  std::vector<proto::Segment> messages_;
  std::vector<uint8_t> computed_;
  std::atomic<bool> failed_ = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_ENCODING_H_
