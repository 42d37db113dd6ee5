
#include "cc/codec/device_values.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include <array>
#include <cstdint>
#include <limits>
#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/string_view.h"
#include "cc/device/crossing.h"

namespace gradwire {
namespace {

constexpr double kLargestFloat = std::numeric_limits<float>::max();

struct Rounded {
  proto::Segment::Format format;
  at::Tensor decoded;
  at::Tensor values;
  // The bits of a value.
  size_t bits;
  at::Tensor scales;
  // The bytes that a whole segment has of them.
  size_t scale_bytes = 0;
};

// Returns a matrix, which zeros fill up.
at::Tensor InRows(const at::Tensor& vector, int64_t length) {
  const int64_t missing = (length - vector.numel() % length) % length;
  return (missing > 0 ? at::constant_pad_nd(vector, {0, missing}) : vector).view({-1, length});
}

// Packs numbers of 1 or 4 bits into bytes, the first lowest.
at::Tensor PackBits(const at::Tensor& numbers, int64_t bits) {
  const at::Tensor shifts = at::arange(0, 8, bits, numbers.options());
  return InRows(numbers, 8 / bits).bitwise_left_shift(shifts).sum(1, /*keepdim=*/false, at::kByte);
}

Rounded ToHalves(const at::Tensor& x, proto::Segment::Format format, at::ScalarType type,
                 double largest) {
  const at::Tensor halves = x.clamp(-largest, largest).to(type);
  return {format, halves.to(at::kFloat), halves, 16};
}

Rounded ToIntegers(const at::Tensor& x, proto::Segment::Format format, size_t bits) {
  const int largest = (1 << bits) - 1;
  const at::Tensor blocks = InRows(x, kIntegerBlock);
  const at::Tensor low = blocks.amin(1, /*keepdim=*/true).clamp_max_(0).to(at::kDouble);
  const at::Tensor high = blocks.amax(1, /*keepdim=*/true).clamp_min_(0).to(at::kDouble);
  const at::Tensor scale = high.sub_(low).div_(largest).to(at::kFloat);
  const at::Tensor is_empty = scale.lt(std::numeric_limits<float>::min());
  const at::Tensor divisor = scale.masked_fill(is_empty, std::numeric_limits<double>::infinity());
  scale.masked_fill_(is_empty, 0);
  const at::Tensor zero = low.neg_().div_(divisor).round_().clamp_max_(largest).to(at::kFloat);
  const at::Tensor steps = blocks.div(divisor).round_().add_(zero).clamp_(0, largest);
  const at::Tensor integers = steps.to(at::kByte).view(-1).narrow(0, 0, x.numel());
  const at::Tensor grids = at::cat({scale.view(at::kByte), zero.to(at::kByte)}, 1);
  steps.sub_(zero).mul_(scale).clamp_(-kLargestFloat, kLargestFloat);
  return {format,
          steps.view(-1).narrow(0, 0, x.numel()),
          bits == 8 ? integers : PackBits(integers, 4),
          bits,
          grids,
          kSegmentSize / kIntegerBlock * grids.size(1)};
}

Rounded ToSigns(const at::Tensor& x) {
  constexpr auto kLength = static_cast<int64_t>(kSegmentSize);
  const at::Tensor segments = InRows(x, kLength);
  const at::Tensor sums = segments.abs().sum(1, /*keepdim=*/true, at::kDouble);
  const at::Tensor lengths = at::arange(x.numel(), 0, -kLength, sums.options()).clamp_max_(kLength);
  const at::Tensor means = sums.div_(lengths.view({-1, 1})).to(at::kFloat);
  const at::Tensor negative = segments.lt(0);
  return {proto::Segment::SIGN,
          means.neg().where(negative, means).view(-1).narrow(0, 0, x.numel()),
          PackBits(negative.view(-1).narrow(0, 0, x.numel()).to(at::kByte), 1),
          1,
          means,
          sizeof(float)};
}

Rounded Round(const at::Tensor& x, Precision precision) {
  switch (precision) {
    case Precision::kFp16:
      return ToHalves(x, proto::Segment::FLOAT16, at::kHalf, 65504);
    case Precision::kBf16:
      return ToHalves(x, proto::Segment::BFLOAT16, at::kBFloat16, 0x1.FEp127);
    case Precision::kInt8:
      return ToIntegers(x, proto::Segment::INT8, 8);
    case Precision::kInt4:
      return ToIntegers(x, proto::Segment::INT4, 4);
    case Precision::kSign:
      return ToSigns(x);
    case Precision::kFp32:
    case Precision::kInt2:  // It has no form for a device.
      break;
  }
  return {proto::Segment::FLOAT32, x, x, 32};
}

std::string NthPart(const at::Tensor& host, size_t nth, size_t bytes) {
  return std::string(
      absl::string_view(static_cast<const char*>(host.const_data_ptr()), host.nbytes())
          .substr(nth * bytes, bytes));
}

}  // namespace

void EmitRounded(DeviceEncoding& encoding, const Stretch& stretch, Precision precision) {
  const Rounded rounded = Round(encoding.Read(stretch), precision);
  std::array<at::Tensor, 2> parts = {rounded.values, rounded.scales};
  FetchAll(absl::MakeSpan(parts));
  const auto make = [&](size_t nth) {
    proto::Segment message;
    message.set_format(rounded.format);
    message.set_values(absl::Cord(NthPart(parts[0], nth, kSegmentSize * rounded.bits / 8)));
    if (parts[1].defined()) message.set_scales(NthPart(parts[1], nth, rounded.scale_bytes));
    return message;
  };
  encoding.Emit(stretch, make, rounded.decoded);
}

}  // namespace gradwire
