
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/casts.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/codec/codecs.h"
#include "cc/codec/device_encoding.h"
#include "cc/codec/device_levels.h"
#include "cc/codec/encoding.h"
#include "cc/codec/parallel.h"
#include "cc/codec/positions.h"
#include "cc/codec/segment.h"
#include "cc/codec/spec_words.h"
#include "cc/device/crossing.h"
#include "cc/kernels/array_math.h"
#include "cc/kernels/narrow.h"
#include "cc/kernels/philox.h"
#include "proto/compressed.pb.h"

namespace gradwire {
namespace {

using Floats = absl::Span<const float>;

// So many uniform numbers stay in the first-level cache.
constexpr size_t kBatch = 512;

// Folds any number of runs of values into their p-norm.
class NormSum {
 public:
  explicit NormSum(double p) : p_(p) {}

  void Add(Floats values) {
    if (p_ == 2) {
      sum_ += SumSquaredMagnitudes(values.data(), values.size());
    } else if (p_ == 1) {
      sum_ += SumMagnitudes(values.data(), values.size());
    } else {
      AddRelative(values);
    }
  }

  // Not finite if a value was not. A norm that only overflows float32 stops at its largest.
  float Finish() const {
    if (!std::isfinite(sum_)) return std::numeric_limits<float>::quiet_NaN();
    double norm = sum_;
    if (p_ == 2) {
      norm = std::sqrt(sum_);
    } else if (p_ != 1) {
      norm = std::isinf(p_) ? largest_ : largest_ * std::pow(sum_, 1 / p_);
    }
    return static_cast<float>(std::min<double>(norm, std::numeric_limits<float>::max()));
  }

 private:
  // Powers are taken relative to the largest magnitude, so that none overflows.
  void AddRelative(Floats values) {
    const double largest = absl::bit_cast<float>(LargestKey(values.data(), values.size()));
    if (!std::isfinite(largest)) {
      sum_ = largest;
      return;
    }
    if (largest > largest_) {
      if (!std::isinf(p_)) sum_ *= std::pow(largest_ / largest, p_);
      largest_ = largest;
    }
    if (std::isinf(p_) || largest_ == 0) return;
    for (const float value : values) sum_ += std::pow(std::abs(value) / largest_, p_);
  }

  const double p_;
  double sum_ = 0;
  double largest_ = 0;
};

class QsgdCodec : public Codec {
 public:
  explicit QsgdCodec(QsgdOptions options)
      : options_(std::move(options)), bucket_(options_.bucket) {}

  std::string Spec() const override {
    std::string spec = absl::StrCat("qsgd:", options_.levels);
    if (options_.norm != 2)
      absl::StrAppend(&spec,
                      ",norm=", std::isinf(options_.norm) ? "max" : NumberText(options_.norm));
    if (options_.bucket != QsgdOptions().bucket) absl::StrAppend(&spec, ",bucket=", bucket_);
    return spec;
  }

  Loss loss() const override { return Loss::kUnbiased; }

  std::optional<double> Variance(size_t size) const override {
    if (options_.norm < 2) return std::nullopt;
    const double ratio = std::sqrt(static_cast<double>(std::min(size, bucket_))) /
                         static_cast<double>(options_.levels);
    return std::min(ratio * ratio, ratio);
  }

  void Encode(Encoding& encoding) const override {
    // Where no bucket crosses a segment's end, each segment is read once.
    const bool crossing = encoding.segments() > 1 && kSegmentSize % bucket_ != 0;
    const std::vector<float> norms = crossing ? AllNorms(encoding) : std::vector<float>();
    ForEachInParallel(encoding.segments(),
                      [&](size_t segment) { EncodeSegment(encoding, segment, norms); });
  }

  bool HasDeviceForm() const override { return !options_.uniforms; }

  void EncodeOnDevice(DeviceEncoding& encoding) const override {
    const at::Tensor norms = BucketNorms(encoding, options_.norm, options_.bucket);
    at::Tensor fetched = norms;
    FetchAll({&fetched, 1});
    const auto* host_norms = fetched.const_data_ptr<float>();
    const size_t size = encoding.size();
    const double shrink = Shrink(size, encoding.options().contract);
    const auto pack = [&](size_t segment, Positions positions, const void* codes) {
      const size_t first = segment * kSegmentSize;
      const size_t length = SegmentLength(size, segment);
      std::vector<float> scales;
      for (size_t i = first / bucket_; i <= (first + length - 1) / bucket_; ++i)
        scales.push_back(static_cast<float>(host_norms[i] / shrink));
      return Pack(first, length, positions, static_cast<const uint16_t*>(codes), scales);
    };
    for (const Stretch& stretch : StretchesOf(encoding.size())) {
      const auto [mask, codes] =
          RoundToLevels(encoding, stretch, norms, options_.bucket, options_.levels);
      encoding.EmitSelected(stretch, mask, codes, pack);
    }
  }

 private:
  double Shrink(size_t size, bool contract) const {
    return 1 + (contract ? Variance(size).value_or(0) : 0);
  }

  // For the segment whose elements start at `first`.
  proto::Segment Pack(size_t first, size_t length, Positions positions, const uint16_t* codes,
                      Floats scales) const {
    proto::Segment message;
    PackPositions(positions, length, message);
    if (positions.empty()) return message;
    PackLevels({codes, positions.size()}, options_.levels, message);
    message.mutable_scales()->assign(reinterpret_cast<const char*>(scales.data()),
                                     scales.size() * sizeof(float));
    message.set_bucket(bucket_);
    message.set_bucket_offset(first % bucket_);
    return message;
  }

  std::vector<float> AllNorms(Encoding& encoding) const {
    ForEachInParallel(encoding.segments(), [&](size_t segment) { encoding.Read(segment); });
    std::vector<float> norms((encoding.size() - 1) / bucket_ + 1);
    const size_t batch = kSegmentSize / bucket_ + 1;
    ForEachInParallel((norms.size() + batch - 1) / batch, [&](size_t index) {
      for (size_t i = index * batch; i < std::min(norms.size(), (index + 1) * batch); ++i) {
        NormSum sum(options_.norm);
        const size_t end = i * bucket_ + std::min(bucket_, encoding.size() - i * bucket_);
        for (size_t at = i * bucket_; at < end;) {
          const Floats run = encoding.Read(at / kSegmentSize).subspan(at % kSegmentSize, end - at);
          sum.Add(run);
          at += run.size();
        }
        norms[i] = sum.Finish();
      }
    });
    return norms;
  }

  void EncodeSegment(Encoding& encoding, size_t segment, Floats norms) const {
    thread_local Scratch<uint32_t> word_room;
    thread_local Scratch<uint16_t> position_room;
    thread_local Scratch<uint16_t> code_room;
    const Floats values = encoding.Read(segment);
    const size_t first = segment * kSegmentSize;
    const double shrink = Shrink(encoding.size(), encoding.options().contract);
    uint32_t* words = word_room.get();
    size_t count = 0;
    std::vector<float> scales;
    scales.reserve(values.size() / bucket_ + 2);
    for (size_t at = 0; at < values.size();) {
      const Floats run = values.subspan(at, bucket_ - (first + at) % bucket_);
      NormSum sum(options_.norm);
      if (norms.empty()) sum.Add(run);
      const float norm = norms.empty() ? sum.Finish() : norms[(first + at) / bucket_];
      if (!encoding.Expect(std::isfinite(norm))) return;
      scales.push_back(static_cast<float>(norm / shrink));
      if (norm > 0) count += Round(run, norm, encoding.options().key, first + at, words + count);
      at += run.size();
    }

    uint16_t* positions = position_room.get();
    uint16_t* codes = code_room.get();
    SplitWords(words, count, positions, codes);
    encoding.Emit(segment, Pack(first, values.size(), {positions, count}, codes, scales));
  }

  // `index` is that of the run's first element in the tensor.
  size_t Round(Floats run, float norm, uint64_t key, size_t index, uint32_t* words) const {
    alignas(64) std::array<float, kBatch> uniforms;
    size_t count = 0;
    for (size_t at = 0; at < run.size(); at += kBatch) {
      const size_t size = std::min(kBatch, run.size() - at);
      if (options_.uniforms) {
        options_.uniforms({uniforms.data(), size});
      } else {
        FillUniform(key, index + at, size, uniforms.data());
      }
      count += RoundToLevels(&run[at], uniforms.data(), size, norm,
                             static_cast<int32_t>(options_.levels), (index + at) % kSegmentSize,
                             words + count);
    }
    return count;
  }

  const QsgdOptions options_;
  const size_t bucket_;
};

}  // namespace

absl::StatusOr<CodecPtr> Qsgd(QsgdOptions options) {
  if (options.levels < 0 || options.levels > kMaxLevels) {
    return Invalid("the levels must be from 0 to ", kMaxLevels, ", but are ", options.levels);
  }
  if (!(options.norm >= 1))
    return Invalid("the norm must be max or at least 1, but is ", options.norm);
  if (options.bucket < 1) return Invalid("the bucket must be at least 1, but is ", options.bucket);
  if (options.levels == 0) return Exact();
  return std::make_shared<QsgdCodec>(std::move(options));
}

}  // namespace gradwire
