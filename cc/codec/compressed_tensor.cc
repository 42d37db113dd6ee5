#include "cc/codec/compressed_tensor.h"

#include <cstddef>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/pages.h"
#include "cc/base/status_macros.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/parallel.h"
#include "cc/codec/segment.h"
#include "cc/codec/values.h"
#include "cc/kernels/checksum.h"
#include "cc/kernels/narrow.h"
#include "cc/kernels/philox.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/element_type.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/reals.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {
namespace {

constexpr size_t kLargestMessage = (size_t{1} << 31) - 1024;

absl::StatusOr<TensorLayout> CheckMessage(const proto::CompressedTensor& message,
                                          const ReadLimits& limits) {
  if (!message.has_crc32c() || message.crc32c() != ChecksumOf(message)) {
    return absl::DataLossError("the compressed tensor's checksum is wrong or missing");
  }
  GRADWIRE_ASSIGN_OR_RETURN(const ElementType type, ElementTypeFromWire(message.type()));
  if (!at::isFloatingType(type.scalar))
    return Invalid("a compressed tensor cannot be ", TypeName(type.scalar));
  GRADWIRE_ASSIGN_OR_RETURN(TensorLayout layout, MakeLayout(type, message.shape()));
  const size_t size = layout.bytes / c10::elementSize(type.scalar);
  if (SegmentCount(size) != static_cast<size_t>(message.segments_size())) {
    return Invalid("the shape ", ShapeName(layout.shape), " takes ", SegmentCount(size),
                   " segments, but there are ", message.segments_size());
  }
  if (layout.bytes > limits.max_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat("the tensor would take ", layout.bytes,
                                                     " bytes, and the limit max_bytes is ",
                                                     limits.max_bytes));
  }
  std::vector<absl::Status> results(message.segments_size());
  ForEachInParallel(results.size(), [&](size_t i) {
    const auto decoded =
        DecodedSegment::Of(message.segments(static_cast<int>(i)), SegmentLength(size, i));
    results[i] = decoded.ok() && !decoded->IsFinite() ? Invalid("it holds a NaN or an infinity")
                                                      : decoded.status();
  });
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].ok()) return Annotate(absl::StrCat("segment ", i), results[i]);
  }
  return layout;
}

// A reader rounds what it decodes to a 16-bit tensor's own type. So the remainder
// must keep that error too, and a segment need never take over 16 bits an element.
void FitToHalves(Precision precision, size_t size, std::vector<proto::Segment>& segments,
                 Reals remainder) {
  ForEachInParallel(segments.size(), [&](size_t i) {
    thread_local Scratch<float> room;
    const Reals sent(room.get(), SegmentLength(size, i));
    const bool too_long = segments[i].ByteSizeLong() > 2 * sent.size();
    if (!too_long && remainder.empty()) return;
    CopySegment(segments[i], sent);
    proto::Segment rounded;
    PackValues({sent.floats(), sent.size()}, precision, rounded);
    if (!remainder.empty()) {
      DecodedSegment::Trusted(rounded, sent.size()).AddTo(sent, -1);
      AddReals(SegmentOf(remainder, i), 1, sent, SegmentOf(remainder, i));
    }
    if (too_long) segments[i] = std::move(rounded);
  });
}

absl::Status CheckResidual(const Codec& codec, const at::Tensor& tensor,
                           const at::Tensor& residual) {
  if (codec.loss() == Codec::Loss::kUnbiased && !codec.Variance(1)) {
    return Invalid("error feedback needs a bound on the variance, and ", codec.Spec(), " has none");
  }
  if (!residual.defined()) return absl::OkStatus();
  GRADWIRE_RETURN_IF_ERROR(CheckFloating("the residual", residual));
  GRADWIRE_RETURN_IF_ERROR(Annotate("the residual", LayoutOf(residual).status()));
  if (residual.sizes() == tensor.sizes()) return absl::OkStatus();
  return Invalid("the residual is ", Describe(residual), ", but the tensor is ", Describe(tensor));
}

// Writes the segment at `index` into its place in `tensor`.
void DecodeInto(const at::Tensor& tensor, size_t index, const proto::Segment& segment) {
  thread_local Scratch<float> room;
  const bool halves = tensor.element_size() == 2;
  const Reals part = halves ? Reals(room.get(), SegmentLength(tensor.numel(), index))
                            : SegmentOf(Reals(tensor), index);
  CopySegment(segment, part);
  // Only a double can have overflowed, and scaling stops at the largest float.
  if (segment.format() == proto::Segment::FLOAT64 && !part.wide()) ScaleReals(part, 1, part);
  if (!halves) return;
  const auto narrow = tensor.scalar_type() == at::kHalf ? ToFloat16 : ToBfloat16;
  narrow(part.floats(), part.size(),
         static_cast<uint16_t*>(tensor.mutable_data_ptr()) + index * kSegmentSize);
}

}  // namespace

absl::StatusOr<proto::CompressedTensor> CompressToMessage(const Codec& codec,
                                                          const at::Tensor& tensor, uint64_t seed,
                                                          at::Tensor* residual) {
  return CatchAsStatus([&]() -> absl::StatusOr<proto::CompressedTensor> {
    GRADWIRE_RETURN_IF_ERROR(CheckFloating("the tensor to compress", tensor));
    GRADWIRE_ASSIGN_OR_RETURN(const TensorLayout layout, LayoutOf(tensor));
    const at::Tensor values = OnHost(tensor, ComputeType(tensor.scalar_type()));
    if (codec.rank() > 0)
      return Invalid("lowrank needs the state that a run keeps, and cannot encode a tensor alone");
    EncodeOptions options{DeriveKey(seed, 0)};
    at::Tensor addend;
    at::Tensor remainder;
    if (residual != nullptr) {
      GRADWIRE_RETURN_IF_ERROR(CheckResidual(codec, tensor, *residual));
      if (residual->defined()) addend = OnHost(*residual, values.scalar_type());
      remainder = HostEmpty(tensor.sizes(), values.scalar_type());
      options = {options.key, /*contract=*/true, /*warm_up=*/1, Reals(addend), 1, Reals(remainder)};
    }
    auto segments = EncodeSegments(codec, Reals(values), options);
    if (!segments) {
      return Invalid(addend.defined() ? "the tensor plus the residual" : "the tensor",
                     " holds a NaN or an infinity, or a number too large for float32");
    }
    if (tensor.element_size() == 2) {
      FitToHalves(tensor.scalar_type() == at::kHalf ? Precision::kFp16 : Precision::kBf16,
                  values.numel(), *segments, options.remainder);
    }

    proto::CompressedTensor message;
    message.set_type(layout.type.wire);
    message.mutable_shape()->Assign(layout.shape.begin(), layout.shape.end());
    for (proto::Segment& segment : *segments) message.mutable_segments()->Add(std::move(segment));
    message.set_crc32c(ChecksumOf(message));
    if (const size_t size = message.ByteSizeLong(); size > kLargestMessage) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the message would take ", size,
                       " bytes, and Protobuf stops at 2 GiB. Split the tensor"));
    }
    if (residual != nullptr) *residual = std::move(remainder);
    return message;
  });
}

absl::StatusOr<std::string> Compress(const Codec& codec, const at::Tensor& tensor, uint64_t seed,
                                     at::Tensor* residual) {
  return CatchAsStatus([&]() -> absl::StatusOr<std::string> {
    at::Tensor next = residual == nullptr ? at::Tensor() : *residual;
    GRADWIRE_ASSIGN_OR_RETURN(
        const proto::CompressedTensor message,
        CompressToMessage(codec, tensor, seed, residual == nullptr ? nullptr : &next));
    std::string bytes;
    bytes.reserve(message.ByteSizeLong());
    PreferHugePages(bytes.data(), bytes.capacity());
    message.AppendToString(&bytes);
    if (residual != nullptr) *residual = std::move(next);
    return bytes;
  });
}

absl::StatusOr<at::Tensor> Decompress(absl::string_view bytes, const ReadLimits& limits) {
  return CatchAsStatus([&]() -> absl::StatusOr<at::Tensor> {
    proto::CompressedTensor message;
    // The values then stay where they are, and are not copied.
    if (bytes.size() > kLargestMessage ||
        !message.ParseFromCord(absl::MakeCordFromExternal(bytes, [] {}))) {
      return Invalid("the bytes are not a compressed tensor");
    }
    GRADWIRE_ASSIGN_OR_RETURN(const TensorLayout layout, CheckMessage(message, limits));
    at::Tensor tensor = HostEmpty(layout.shape, layout.type.scalar);
    ForEachInParallel(message.segments_size(), [&](size_t i) {
      DecodeInto(tensor, i, message.segments(static_cast<int>(i)));
    });
    return tensor;
  });
}

uint32_t ChecksumOf(const proto::CompressedTensor& message) {
  absl::crc32c_t crc{0};
  const auto add_numbers = [&](absl::Span<const uint64_t> numbers) {
    crc = ExtendChecksum(crc, {reinterpret_cast<const char*>(numbers.data()), 8 * numbers.size()});
  };
  add_numbers({static_cast<uint64_t>(message.type()), static_cast<uint64_t>(message.shape_size())});
  for (const uint64_t size : message.shape()) add_numbers({size});
  for (const proto::Segment& each : message.segments()) {
    add_numbers({static_cast<uint64_t>(each.format()), static_cast<uint64_t>(each.positions_case()),
                 each.seed(), each.count(), each.levels(), each.bucket(), each.bucket_offset()});
    crc = ExtendChecksum(ExtendChecksum(crc, each.has_gaps() ? each.gaps() : each.bitmap()),
                         each.scales());
    for (const absl::string_view chunk : each.values().Chunks()) crc = ExtendChecksum(crc, chunk);
  }
  return static_cast<uint32_t>(crc);
}

}  // namespace gradwire
