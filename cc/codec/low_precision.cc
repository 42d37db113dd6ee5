#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "cc/codec/codecs.h"
#include "cc/codec/device_encoding.h"
#include "cc/codec/device_values.h"
#include "cc/codec/encoding.h"
#include "cc/codec/parallel.h"
#include "cc/kernels/array_math.h"
#include "proto/compressed.pb.h"

namespace gradwire {
namespace {

class LowPrecisionCodec : public Codec {
 public:
  explicit LowPrecisionCodec(Precision precision) : precision_(precision) {}

  std::string Spec() const override {
    return loss() == Loss::kNone ? "exact"
                                 : std::string(kPrecisionNames[static_cast<size_t>(precision_)]);
  }

  Loss loss() const override {
    if (precision_ == Precision::kFp32) return Loss::kNone;
    return precision_ >= Precision::kInt4 ? Loss::kBiased : Loss::kSlight;
  }

  std::optional<double> Variance(size_t /*size*/) const override {
    return loss() == Loss::kNone ? std::optional(0.0) : std::nullopt;
  }

  void Encode(Encoding& encoding) const override {
    ForEachInParallel(encoding.segments(), [&](size_t segment) {
      const absl::Span<const float> values = encoding.Read(segment);
      if (!encoding.Expect(AllFinite(values.data(), values.size()))) return;
      proto::Segment message;
      PackValues(values, precision_, message);
      encoding.Emit(segment, std::move(message));
    });
  }

  bool HasDeviceForm() const override { return precision_ != Precision::kInt2; }

  void EncodeOnDevice(DeviceEncoding& encoding) const override {
    for (const Stretch& stretch : StretchesOf(encoding.size()))
      EmitRounded(encoding, stretch, precision_);
  }

 private:
  const Precision precision_;
};

}  // namespace

CodecPtr LowPrecision(Precision precision) {
  return std::make_shared<LowPrecisionCodec>(precision);
}

CodecPtr Exact() { return LowPrecision(Precision::kFp32); }

}  // namespace gradwire
