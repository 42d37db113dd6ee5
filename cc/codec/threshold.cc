#include <cmath>
#include <cstddef>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/codec/codecs.h"
#include "cc/codec/device_encoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/parallel.h"
#include "cc/codec/share.h"
#include "cc/codec/spec_words.h"
#include "cc/kernels/array_math.h"

namespace gradwire {
namespace {

class ThresholdCodec : public Codec {
 public:
  ThresholdCodec(float threshold, Precision precision)
      : threshold_(threshold), precision_(precision) {}

  std::string Spec() const override {
    return absl::StrCat("threshold:", ShortestText(threshold_), ValuesOption(precision_));
  }

  Loss loss() const override { return Loss::kBiased; }

  void Encode(Encoding& encoding) const override {
    ForEachInParallel(encoding.segments(), [&](size_t segment) {
      const auto [positions, values] = encoding.Above(segment, KeyOf(threshold_));
      // What is not finite is above any threshold.
      if (encoding.Expect(AllFinite(values.data(), values.size())))
        encoding.Emit(segment, positions, values, precision_);
    });
  }

  bool HasDeviceForm() const override { return true; }

  void EncodeOnDevice(DeviceEncoding& encoding) const override {
    for (const Stretch& stretch : StretchesOf(encoding.size()))
      encoding.EmitSelected(stretch, encoding.Read(stretch).abs().gt(threshold_), precision_);
  }

 private:
  const float threshold_;
  const Precision precision_;
};

}  // namespace

absl::StatusOr<CodecPtr> Threshold(double threshold, Precision values) {
  constexpr double kRoundsToInfinity = 0x1.FFFFFFp127;
  if (std::isnan(threshold) || threshold < 0 || threshold >= kRoundsToInfinity) {
    return Invalid("the threshold must be at least 0 and fit in float32, but is ", threshold);
  }
  return std::make_shared<ThresholdCodec>(static_cast<float>(threshold), values);
}

}  // namespace gradwire
