#ifndef GRADWIRE_CC_CODEC_VALUES_H_
#define GRADWIRE_CC_CODEC_VALUES_H_

// A segment's values, in the formats of compressed.proto.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/codec/segment.h"
#include "cc/tensor/reals.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// What each value is rounded to.
enum class Precision : uint8_t { kFp32, kFp16, kBf16, kInt8, kInt4, kSign, kInt2 };

// As a spec has them, in the order of the enum.
inline constexpr std::array<absl::string_view, 7> kPrecisionNames = {"fp32", "fp16", "bf16", "int8",
                                                                     "int4", "sign", "int2"};

inline constexpr uint32_t kMaxLevels = 32767;

// So many integers share a scale and a zero point.
inline constexpr size_t kIntegerBlock = 256;

// Sets the format, the scales and the values. `values` must be finite.
void PackValues(absl::Span<const float> values, Precision precision, proto::Segment& segment);

// The same for the numbers q of LEVELS, but leaves the scales and buckets.
void PackLevels(absl::Span<const uint16_t> codes, uint32_t levels, proto::Segment& segment);

// Returns the values of a segment of `size` elements. They may lie in `segment`,
// and last until this thread's next call. Returns InvalidArgument if they break
// the format.
absl::StatusOr<Reals> UnpackValues(const proto::Segment& segment,
                                   std::optional<Positions> positions, size_t size);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_VALUES_H_
