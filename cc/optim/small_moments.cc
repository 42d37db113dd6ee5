#include "cc/optim/small_moments.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <cstring>

#include "absl/functional/function_ref.h"
#include "cc/base/errors.h"
#include "cc/tensor/host_memory.h"

namespace gradwire {
namespace {

constexpr auto kGroup = static_cast<int64_t>(kMomentGroup);

bool IsSigned(absl::string_view state) { return state == "mean"; }

int64_t BytesFor(MomentFormat format, int64_t elements) {
  return static_cast<int64_t>(format.BytesFor(elements));
}

// A device works on so few elements at a time that its 64-bit temporaries stay small.
void ForEachRun(
    MomentFormat format, const at::Tensor& values, const at::Tensor& stored,
    absl::FunctionRef<void(int64_t first, const at::Tensor& floats, const at::Tensor& packed)>
        visit) {
  constexpr int64_t kRun = int64_t{1} << 20;
  const int64_t width = stored.element_size();
  for (int64_t first = 0; first < values.numel(); first += kRun) {
    const int64_t size = std::min(kRun, values.numel() - first);
    visit(
        first, values.view(-1).narrow(0, first, size),
        stored.view(-1).narrow(0, BytesFor(format, first) / width, BytesFor(format, size) / width));
  }
}

void PackOnDevice(MomentFormat format, const at::Tensor& floats, uint32_t dither,
                  const at::Tensor& packed) {
  const at::Tensor bits =
      at::constant_pad_nd(floats, {0, -floats.numel() & (kGroup - 1)}).view(at::kInt).to(at::kLong);
  const at::Tensor dithers = at::arange(bits.numel(), bits.options())
                                 .mul_(int64_t{kDitherStride})
                                 .add_(int64_t{dither})
                                 .bitwise_and_(int64_t{0xFFFFFFFF})
                                 .bitwise_right_shift_(32 - format.Shift());
  const at::Tensor levels =
      bits.bitwise_and(0x7FFFFFFF).add_(dithers).bitwise_right_shift_(format.Shift());
  const at::Tensor signs = bits.lt(0).to(at::kLong);
  if (format.bits == 16) {
    const at::Tensor halves = levels.sub_(signs, 0x8000).narrow(0, 0, floats.numel());
    packed.copy_(halves.to(at::kShort).view(at::kBFloat16));
    return;
  }
  const at::Tensor groups = levels.view({-1, kGroup});
  const at::Tensor base = groups.amax(1, true).sub_(format.LargestCode()).clamp_min_(0);
  const at::Tensor codes = groups.sub(base).clamp_min_(0);
  if (format.is_signed) codes.add_(signs.view({-1, kGroup}), 0x80);
  packed.copy_(at::cat({codes, base.bitwise_and(0xFF), base.bitwise_right_shift(8)}, 1).view(-1));
}

void UnpackOnDevice(MomentFormat format, const at::Tensor& packed, const at::Tensor& floats) {
  if (format.bits == 16) {
    floats.copy_(packed);
    return;
  }
  const at::Tensor groups = packed.view({-1, kMomentGroupBytes}).to(at::kInt);
  const at::Tensor base = groups.narrow(1, kGroup, 1).add(groups.narrow(1, kGroup + 1, 1), 0x100);
  const at::Tensor bytes = groups.narrow(1, 0, kGroup);
  const at::Tensor codes = bytes.bitwise_and(format.LargestCode());
  at::Tensor values = codes.add(base).bitwise_left_shift_(format.Shift()).view(at::kFloat);
  if (format.is_signed) {
    values.masked_fill_(codes.eq(0), 0);
    values = values.where(bytes.lt(0x80), values.neg());
  }
  floats.copy_(values.reshape(-1).narrow(0, 0, floats.numel()));
}

}  // namespace

std::optional<MomentFormat> SmallFormat(const Optimizer& optimizer, absl::string_view state) {
  if (optimizer.moment_bits == 32 || !optimizer.IsAdam() ||
      (state != "mean" && state != "variance"))
    return std::nullopt;
  return MomentFormat{optimizer.moment_bits, IsSigned(state)};
}

absl::Status CheckMomentsSuit(const Optimizer& optimizer, at::ScalarType type) {
  if (type != at::kDouble || optimizer.moment_bits == 32 || !optimizer.IsAdam())
    return absl::OkStatus();
  return Invalid("it is float64, which cannot be combined with moments of ", optimizer.moment_bits,
                 " bits");
}

bool IsSmallMoment(const at::Tensor& stored, at::IntArrayRef shape) {
  if (stored.scalar_type() == at::kBFloat16) return stored.sizes() == shape;
  return stored.scalar_type() == at::kByte &&
         stored.sizes().equals({BytesFor({8, true}, c10::multiply_integers(shape))});
}

at::Tensor NewMoment(MomentFormat format, at::IntArrayRef shape, at::Device device) {
  const int64_t bytes = BytesFor(format, c10::multiply_integers(shape));
  const at::IntArrayRef sizes = format.bits == 16 ? shape : at::IntArrayRef(bytes);
  const at::ScalarType type = format.bits == 16 ? at::kBFloat16 : at::kByte;
  if (!device.is_cpu()) return at::zeros(sizes, at::TensorOptions(type).device(device));
  at::Tensor zeros = HostEmpty(sizes, type);
  if (bytes > 0) std::memset(zeros.mutable_data_ptr(), 0, bytes);
  return zeros;
}

at::Tensor WidenState(const at::Tensor& stored, absl::string_view state, at::IntArrayRef shape) {
  if (IsRowwise(stored, shape)) return stored.expand(shape).contiguous();
  if (!IsSmallMoment(stored, shape)) return stored;
  const MomentFormat format{8 * static_cast<int>(stored.element_size()), IsSigned(state)};
  if (stored.is_cpu()) {
    at::Tensor values = HostEmpty(shape, at::kFloat);
    UnpackMoments(format, stored.const_data_ptr(), values.numel(),
                  values.mutable_data_ptr<float>());
    return values;
  }
  at::Tensor values = at::empty(shape, stored.options().dtype(at::kFloat));
  ForEachRun(format, values, stored,
             [&](int64_t /*first*/, const auto& floats, const auto& packed) {
               UnpackOnDevice(format, packed, floats);
             });
  return values;
}

void StoreMoment(MomentFormat format, const at::Tensor& values, int64_t count,
                 const at::Tensor& stored) {
  const at::Tensor dense = values.contiguous();
  if (stored.is_cpu()) {
    PackMoments(format, dense.const_data_ptr<float>(), dense.numel(), format.Dither(count, 0),
                stored.mutable_data_ptr());
    return;
  }
  ForEachRun(format, dense, stored, [&](int64_t first, const auto& floats, const auto& packed) {
    PackOnDevice(format, floats, format.Dither(count, first), packed);
  });
}

}  // namespace gradwire
