#include "cc/codec/values.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/base/casts.h"
#include "absl/numeric/bits.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/kernels/array_math.h"
#include "cc/kernels/bit_string.h"
#include "cc/kernels/narrow.h"

namespace gradwire {
namespace {

using Floats = absl::Span<const float>;

constexpr size_t kGridBytes = sizeof(float) + 1;

thread_local Scratch<uint64_t> raw_room;
thread_local Scratch<uint8_t> integer_room;
thread_local Scratch<float> float_room;

void SetValues(const void* data, size_t size, proto::Segment& segment) {
  // A string keeps the Cord in one piece.
  segment.set_values(absl::Cord(std::string(static_cast<const char*>(data), size)));
}

void AppendFloat(float value, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

float FloatAt(const std::string& bytes, size_t offset) {
  float value = 0;
  std::memcpy(&value, &bytes[offset], sizeof(value));
  return value;
}

unsigned LevelBits(uint32_t levels) { return absl::bit_width(levels - 1) + 1; }

void PackIntegers(Floats values, unsigned bits, proto::Segment& segment) {
  uint8_t* integers = integer_room.get();
  std::string& scales = *segment.mutable_scales();
  for (size_t at = 0; at < values.size(); at += kIntegerBlock) {
    const Floats block = values.subspan(at, kIntegerBlock);
    const IntegerGrid grid = ToIntegers(block.data(), block.size(), (1 << bits) - 1, integers + at);
    AppendFloat(grid.scale, scales);
    scales.push_back(static_cast<char>(grid.zero));
  }
  const size_t bytes = BytesForBits(values.size() * bits);
  if (bits == 4) {
    integers[values.size()] = 0;
#pragma omp simd
    for (size_t i = 0; i < bytes; ++i) integers[i] = integers[2 * i] | integers[2 * i + 1] << 4;
  }
  SetValues(integers, bytes, segment);
}

// Each value becomes v or v / 2, with its sign. Lloyd's method fits v.
void PackTwoBits(Floats values, proto::Segment& segment) {
  constexpr int kRounds = 4;
  double top =
      SumMagnitudes(values.data(), values.size()) / static_cast<double>(values.size()) / 0.75;
  const auto is_high = [&](float value) { return std::abs(value) > 0.75 * top; };
  for (int round = 0; round < kRounds; ++round) {
    double products = 0;
    double squares = 0;
    for (const float value : values) {
      const double level = is_high(value) ? 1 : 0.5;
      products += level * std::abs(value);
      squares += level * level;
    }
    top = std::min<double>(products / squares, std::numeric_limits<float>::max());
  }
  std::vector<uint16_t> codes(values.size());
  absl::c_transform(values, codes.begin(),
                    [&](float value) { return (is_high(value) ? 2 : 0) + (value < 0 ? 1 : 0); });
  PackLevels(codes, /*levels=*/2, segment);
  segment.set_bucket(kSegmentSize);
  AppendFloat(static_cast<float>(top), *segment.mutable_scales());
}

absl::Status CheckScales(const proto::Segment& segment, size_t count, size_t stride) {
  const std::string& scales = segment.scales();
  if (scales.size() != count * stride) {
    return Invalid("its scales have ", scales.size(), " bytes instead of ", count * stride);
  }
  for (size_t at = 0; at < scales.size(); at += stride) {
    if (!std::isfinite(FloatAt(scales, at))) return Invalid("one of its scales is not finite");
  }
  return absl::OkStatus();
}

// Returns the values' bytes in one aligned piece, with 8 to spare if `padded`.
absl::StatusOr<char*> Flatten(const proto::Segment& segment, size_t bits, bool padded = false) {
  const absl::Cord& values = segment.values();
  if (values.size() != BytesForBits(bits)) {
    return Invalid("its values have ", values.size(), " bytes instead of ", BytesForBits(bits));
  }
  char* bytes = reinterpret_cast<char*>(raw_room.get());
  const std::optional<absl::string_view> flat = values.TryFlat();
  if (flat && !flat->empty() && !padded &&
      reinterpret_cast<uintptr_t>(flat->data()) % alignof(double) == 0) {
    bytes = const_cast<char*>(flat->data());
  } else {
    char* next = bytes;
    for (const absl::string_view chunk : values.Chunks()) next = absl::c_copy(chunk, next);
    std::fill_n(next, 8, 0);
  }
  if (!HoldsExactly({bytes, values.size()}, bits)) return Invalid("its values have bits to spare");
  return bytes;
}

absl::Status UnpackIntegers(const proto::Segment& segment, unsigned bits, absl::Span<float> out) {
  GRADWIRE_RETURN_IF_ERROR(
      CheckScales(segment, (out.size() + kIntegerBlock - 1) / kIntegerBlock, kGridBytes));
  GRADWIRE_ASSIGN_OR_RETURN(const char* bytes, Flatten(segment, out.size() * bits));
  const auto* integers = reinterpret_cast<const uint8_t*>(bytes);
  if (bits == 4) {
    uint8_t* wide = integer_room.get();
    const size_t pairs = (out.size() + 1) / 2;
#pragma omp simd
    for (size_t i = 0; i < pairs; ++i) {
      wide[2 * i] = integers[i] & 15;
      wide[2 * i + 1] = integers[i] >> 4;
    }
    integers = wide;
  }
  for (size_t at = 0; at < out.size(); at += kIntegerBlock) {
    const size_t offset = at / kIntegerBlock * kGridBytes;
    const IntegerGrid grid = {FloatAt(segment.scales(), offset),
                              static_cast<uint8_t>(segment.scales()[offset + sizeof(float)])};
    FromIntegers(integers + at, std::min(kIntegerBlock, out.size() - at), grid, &out[at]);
  }
  return absl::OkStatus();
}

absl::Status UnpackLevels(const proto::Segment& segment, std::optional<Positions> positions,
                          size_t size, absl::Span<float> out) {
  const uint32_t levels = segment.levels();
  const uint64_t bucket = segment.bucket();
  if (levels < 1 || levels > kMaxLevels) return Invalid("it claims ", levels, " levels");
  if (segment.bucket_offset() >= bucket) return Invalid("it starts beyond its first bucket");
  const uint64_t first_length = std::min<uint64_t>(bucket - segment.bucket_offset(), size);
  const uint64_t length = std::min<uint64_t>(bucket, size);
  GRADWIRE_RETURN_IF_ERROR(
      CheckScales(segment, 1 + (size - first_length + length - 1) / length, sizeof(float)));
  const unsigned bits = LevelBits(levels);
  GRADWIRE_ASSIGN_OR_RETURN(const char* bytes,
                            Flatten(segment, out.size() * bits, /*padded=*/true));
  uint32_t highest = 0;
  size_t i = 0;
  for (size_t end = first_length, offset = 0; i < out.size();
       end += length, offset += sizeof(float)) {
    const float norm = FloatAt(segment.scales(), offset);
    for (; i < out.size() && (positions ? (*positions)[i] : i) < end; ++i) {
      const auto code = static_cast<uint32_t>(BitsAt(bytes, i * bits, bits));
      const uint32_t level = code / 2 + 1;
      highest = std::max(highest, level);
      const float magnitude = static_cast<float>(level) / static_cast<float>(levels) * norm;
      out[i] = absl::bit_cast<float>(absl::bit_cast<uint32_t>(magnitude) ^ code << 31);
    }
  }
  if (highest > levels) return Invalid("it has level ", highest, " of ", levels);
  return absl::OkStatus();
}

}  // namespace

void PackValues(Floats values, Precision precision, proto::Segment& segment) {
  const size_t count = values.size();
  if (count == 0) return;
  auto* halves = reinterpret_cast<uint16_t*>(raw_room.get());
  switch (precision) {
    case Precision::kFp32:
      SetValues(values.data(), count * sizeof(float), segment);
      return;
    case Precision::kFp16:
      segment.set_format(proto::Segment::FLOAT16);
      ToFloat16(values.data(), count, halves);
      SetValues(halves, 2 * count, segment);
      return;
    case Precision::kBf16:
      segment.set_format(proto::Segment::BFLOAT16);
      ToBfloat16(values.data(), count, halves);
      SetValues(halves, 2 * count, segment);
      return;
    case Precision::kInt8:
      segment.set_format(proto::Segment::INT8);
      PackIntegers(values, 8, segment);
      return;
    case Precision::kInt4:
      segment.set_format(proto::Segment::INT4);
      PackIntegers(values, 4, segment);
      return;
    case Precision::kInt2:
      PackTwoBits(values, segment);
      return;
    case Precision::kSign:
      segment.set_format(proto::Segment::SIGN);
      AppendFloat(
          static_cast<float>(SumMagnitudes(values.data(), count) / static_cast<double>(count)),
          *segment.mutable_scales());
      MarkNegative(values.data(), count, raw_room.get());
      SetValues(raw_room.get(), BytesForBits(count), segment);
      return;
  }
}

void PackLevels(absl::Span<const uint16_t> codes, uint32_t levels, proto::Segment& segment) {
  segment.set_format(proto::Segment::LEVELS);
  segment.set_levels(levels);
  char* bytes = reinterpret_cast<char*>(raw_room.get());
  const char* end = PackLowBits(codes.data(), codes.size(), LevelBits(levels), bytes);
  SetValues(bytes, end - bytes, segment);
}

absl::StatusOr<Reals> UnpackValues(const proto::Segment& segment,
                                   std::optional<Positions> positions, size_t size) {
  const size_t count = positions ? positions->size() : size;
  const absl::Span<float> out(float_room.get(), count);
  switch (const proto::Segment::Format format = segment.format()) {
    case proto::Segment::FLOAT32:
    case proto::Segment::FLOAT64: {
      const bool wide = format == proto::Segment::FLOAT64;
      GRADWIRE_RETURN_IF_ERROR(CheckScales(segment, 0, 1));
      GRADWIRE_ASSIGN_OR_RETURN(char* bytes, Flatten(segment, count * (wide ? 64 : 32)));
      return wide ? Reals(reinterpret_cast<double*>(bytes), count)
                  : Reals(reinterpret_cast<float*>(bytes), count);
    }
    case proto::Segment::FLOAT16:
    case proto::Segment::BFLOAT16: {
      GRADWIRE_RETURN_IF_ERROR(CheckScales(segment, 0, 1));
      GRADWIRE_ASSIGN_OR_RETURN(const char* bytes, Flatten(segment, count * 16));
      const auto widen = format == proto::Segment::FLOAT16 ? FromFloat16 : FromBfloat16;
      widen(reinterpret_cast<const uint16_t*>(bytes), count, out.data());
      break;
    }
    case proto::Segment::INT8:
    case proto::Segment::INT4:
      GRADWIRE_RETURN_IF_ERROR(
          UnpackIntegers(segment, format == proto::Segment::INT8 ? 8 : 4, out));
      break;
    case proto::Segment::SIGN: {
      GRADWIRE_RETURN_IF_ERROR(CheckScales(segment, 1, sizeof(float)));
      GRADWIRE_ASSIGN_OR_RETURN(const char* bytes, Flatten(segment, count));
      FromSigns(reinterpret_cast<const uint8_t*>(bytes), count, FloatAt(segment.scales(), 0),
                out.data());
      break;
    }
    case proto::Segment::LEVELS:
      GRADWIRE_RETURN_IF_ERROR(UnpackLevels(segment, positions, size, out));
      break;
    default:
      return Invalid("it has the unknown format ", format,
                     ". A newer Gradwire may have written it");
  }
  return Reals(out.data(), count);
}

}  // namespace gradwire
