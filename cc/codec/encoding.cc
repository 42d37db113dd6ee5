#include "cc/codec/encoding.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/cord.h"
#include "cc/codec/decoding.h"
#include "cc/codec/parallel.h"
#include "cc/codec/positions.h"
#include "cc/kernels/array_math.h"
#include "cc/kernels/bit_string.h"
#include "cc/kernels/flush_denormals.h"

namespace gradwire {
namespace {

using Messages = std::optional<std::vector<proto::Segment>>;

// A remainder of so many elements will have left the cache before it is read again.
constexpr size_t kStreamedSize = 1 << 22;

// Returns a segment of x, which is in the remainder if there is one.
Reals Compute(Reals values, const EncodeOptions& options, size_t segment) {
  if (options.remainder.empty()) return SegmentOf(values, segment);
  const Reals x = SegmentOf(options.remainder, segment);
  if (options.addend.empty()) {
    CopyReals(SegmentOf(values, segment), x);
  } else {
    AddReals(SegmentOf(values, segment), options.factor, SegmentOf(options.addend, segment), x);
  }
  return x;
}

void Subtract(const proto::Segment& message, Reals remainder, size_t segment) {
  if (remainder.empty()) return;
  const Reals x = SegmentOf(remainder, segment);
  DecodedSegment::Trusted(message, x.size()).AddTo(x, -1);
}

Messages EncodeExactly(Reals values, const EncodeOptions& options) {
  std::vector<proto::Segment> messages(SegmentCount(values.size()));
  std::atomic<bool> finite = true;
  ForEachInParallel(messages.size(), [&](size_t segment) {
    const Reals x = Compute(values, options, segment);
    if (!AreFinite(x)) finite = false;
    messages[segment] = CopiedSegment(x);
    ZeroReals(SegmentOf(options.remainder, segment));
  });
  return finite ? Messages(std::move(messages)) : std::nullopt;
}

Messages EncodeFloats(const Codec& codec, Reals values, const EncodeOptions& options) {
  const ScopedFlushDenormals flush;
  Encoding encoding(values, options);
  codec.Encode(encoding);
  if (encoding.failed()) return std::nullopt;
  return std::move(encoding).Finish();
}

// Codecs work in float32, and the remainder keeps the other digits.
Messages EncodeDoubles(const Codec& codec, Reals values, const EncodeOptions& options) {
  std::vector<float> floats(values.size());
  const Reals narrow(floats.data(), floats.size());
  ForEachInParallel(SegmentCount(values.size()), [&](size_t segment) {
    CopyReals(Compute(values, options, segment), SegmentOf(narrow, segment));
  });
  Messages messages = EncodeFloats(codec, narrow, {options.key, options.contract, options.warm_up});
  if (!messages) return messages;
  ForEachInParallel(messages->size(), [&](size_t segment) {
    Subtract((*messages)[segment], options.remainder, segment);
  });
  return messages;
}

proto::Segment DenseSegment(Reals values, const absl::Cord& bytes) {
  proto::Segment message;
  if (values.wide()) message.set_format(proto::Segment::FLOAT64);
  message.set_values(bytes);
  return message;
}

}  // namespace

Messages EncodeSegments(const Codec& codec, Reals values, const EncodeOptions& options) {
  if (values.empty() || codec.loss() == Codec::Loss::kNone) return EncodeExactly(values, options);
  if (values.wide()) return EncodeDoubles(codec, values, options);
  return EncodeFloats(codec, values, options);
}

proto::Segment CopiedSegment(Reals values) {
  return DenseSegment(values, absl::Cord(std::string(values.bytes())));
}

proto::Segment BorrowedSegment(Reals values, at::Tensor owner) {
  return DenseSegment(values,
                      absl::MakeCordFromExternal(values.bytes(), [kept = std::move(owner)] {}));
}

proto::Segment SparseSegment(Positions positions, size_t size, absl::Span<const float> values,
                             Precision precision) {
  proto::Segment message;
  PackPositions(positions, size, message);
  PackValues(values, precision, message);
  return message;
}

proto::Segment Shortest(proto::Segment message, size_t size) {
  if (message.ByteSizeLong() <= size * sizeof(float)) return message;
  std::vector<float> plain(size);
  DecodedSegment::Trusted(message, size).CopyTo({plain.data(), size});
  return CopiedSegment({plain.data(), size});
}

Encoding::Encoding(Reals values, const EncodeOptions& options)
    : values_(values),
      options_(options),
      messages_(SegmentCount(values.size())),
      computed_(messages_.size()) {}

float Encoding::At(size_t index) const {
  const float value = values_.floats()[index];
  if (options_.addend.empty()) return value;
  return value + static_cast<float>(options_.factor) * options_.addend.floats()[index];
}

absl::Span<const float> Encoding::Read(size_t segment) {
  if (computed_[segment] == 0) {
    Compute(values_, options_, segment);
    computed_[segment] = 1;
  }
  const Reals x = SegmentOf(options_.remainder.empty() ? values_ : options_.remainder, segment);
  return {x.floats(), x.size()};
}

SparseValues Encoding::Above(size_t segment, int32_t key) {
  // In parts that fit the first-level cache, where the values that are found still lie.
  constexpr size_t kPart = 2048;
  thread_local Scratch<uint16_t> position_room;
  thread_local Scratch<float> value_room;
  uint16_t* const positions = position_room.get();
  float* const found = value_room.get();
  const bool adds = !options_.addend.empty() && std::exchange(computed_[segment], 1) == 0;
  const absl::Span<const float> x = Read(segment);
  const float* const a = SegmentOf(values_, segment).floats();
  const float* const b = SegmentOf(options_.addend, segment).floats();
  float* const out = SegmentOf(options_.remainder, segment).floats();
  const auto factor = static_cast<float>(options_.factor);
  const bool streams = adds && size() >= kStreamedSize && out != a && out != b;
  size_t count = 0;
  for (size_t at = 0; at < x.size(); at += kPart) {
    const size_t length = std::min(kPart, x.size() - at);
    std::array<uint64_t, kPart / 64> words;
    adds ? AddAndMarkAbove(a + at, factor, b + at, length, out + at, streams, key, words.data())
         : MarkAbove(&x[at], length, key, words.data());
    for (const size_t end = count + FindOnes(words.data(), length, positions + count); count < end;
         ++count) {
      const size_t position = positions[count] += at;
      found[count] = streams ? a[position] + factor * b[position] : x[position];
    }
  }
  if (streams) EndStreaming();
  return {{positions, positions + count}, {found, found + count}};
}

void Encoding::Emit(size_t segment, proto::Segment message) {
  message = Shortest(std::move(message), SegmentLength(size(), segment));
  Subtract(message, options_.remainder, segment);
  messages_[segment] = std::move(message);
}

void Encoding::Emit(size_t segment, Positions positions, absl::Span<const float> values,
                    Precision precision) {
  // These are about to be subtracted, and may have left the cache.
  if (const Reals x = SegmentOf(options_.remainder, segment);
      !x.empty() && positions.size() < 4096) {
    for (const uint16_t position : positions) __builtin_prefetch(x.floats() + position, 1, 2);
  }
  Emit(segment, SparseSegment(positions, SegmentLength(size(), segment), values, precision));
}

}  // namespace gradwire
