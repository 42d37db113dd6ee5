
#include "cc/codec/device_encoding.h"

#include <ATen/ops/add.h>
#include <ATen/ops/aminmax.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>

#include <array>

#include "cc/codec/encoding.h"
#include "cc/codec/parallel.h"
#include "cc/device/crossing.h"
#include "cc/tensor/kinds.h"

namespace gradwire {

std::optional<std::vector<proto::Segment>> EncodeTensor(const Codec& codec,
                                                        const at::Tensor& values,
                                                        const TensorEncodeOptions& options) {
  if (values.is_cpu()) {
    return EncodeSegments(codec, Reals(values),
                          {options.key, options.contract, options.warm_up, Reals(options.addend),
                           options.factor, Reals(options.remainder)});
  }
  const c10::NoGradGuard no_grad;
  at::Tensor x = options.remainder;
  if (!x.defined()) {
    x = values.contiguous();
  } else if (options.addend.defined()) {
    at::add_out(x, values, options.addend, options.factor);
  } else {
    x.copy_(values);
  }
  if (x.numel() == 0) return std::vector<proto::Segment>();
  const auto [lowest, highest] = at::aminmax(x);
  std::array<at::Tensor, 1> extremes = {at::stack({lowest, highest})};
  FetchAll(absl::MakeSpan(extremes));
  if (!IsFinite(extremes[0])) return std::nullopt;
  DeviceEncoding encoding(x.view(-1), options);
  codec.EncodeOnDevice(encoding);
  return std::move(encoding).Finish();
}

DeviceEncoding::DeviceEncoding(at::Tensor x, const TensorEncodeOptions& options)
    : x_(std::move(x)), options_(options), messages_(SegmentCount(x_.numel())) {}

void DeviceEncoding::Emit(const Stretch& stretch,
                          absl::FunctionRef<proto::Segment(size_t nth)> make, at::Tensor decoded) {
  std::vector<const proto::Segment*> made(stretch.segments);
  ForEachInParallel(stretch.segments, [&](size_t nth) {
    made[nth] = &(messages_[stretch.first_segment + nth] =
                      Shortest(make(nth), SegmentLength(stretch.size, nth)));
  });
  if (!options_.remainder.defined()) return;
  if (!decoded.defined()) decoded = DecodeOnDevice(made, stretch.size, x_.device());
  stretch.In(x_).sub_(decoded);
}

void DeviceEncoding::EmitSelected(const Stretch& stretch, const at::Tensor& mask,
                                  const at::Tensor& values, Packer pack) {
  constexpr auto kLength = static_cast<int64_t>(kSegmentSize);
  const at::Tensor indices = mask.nonzero().view(-1);
  const at::Tensor bounds = at::arange(0, stretch.size + kLength, kLength, indices.options());
  std::array<at::Tensor, 3> parts = {at::searchsorted(indices, bounds), indices.to(at::kShort),
                                     values.index_select(0, indices)};
  FetchAll(absl::MakeSpan(parts));
  const auto* starts = parts[0].const_data_ptr<int64_t>();
  const auto* positions = static_cast<const uint16_t*>(parts[1].const_data_ptr());
  const auto* bytes = static_cast<const char*>(parts[2].const_data_ptr());
  const int64_t width = values.element_size();
  Emit(stretch, [&](size_t nth) {
    const Positions own(positions + starts[nth], starts[nth + 1] - starts[nth]);
    return pack(stretch.first_segment + nth, own, bytes + starts[nth] * width);
  });
}

void DeviceEncoding::EmitSelected(const Stretch& stretch, const at::Tensor& mask,
                                  Precision precision) {
  EmitSelected(stretch, mask, Read(stretch),
               [&, total = size()](size_t segment, Positions positions, const void* values) {
                 return SparseSegment(positions, SegmentLength(total, segment),
                                      {static_cast<const float*>(values), positions.size()},
                                      precision);
               });
}

}  // namespace gradwire
