#ifndef GRADWIRE_CC_CODEC_CODECS_H_
#define GRADWIRE_CC_CODEC_CODECS_H_

// The codecs that send only some of the values.

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/codec/codec.h"
#include "cc/codec/values.h"

namespace gradwire {

// Sends every value, rounded. The integers have a scale and a zero point for each
// block of 256. A sign stands for the mean magnitude of its segment.
CodecPtr LowPrecision(Precision precision);

// Sends every value as it is.
CodecPtr Exact();

// Keeps the k = ceil(n * share) of a tensor's n values that have the largest
// magnitudes; ties go to the lower index. Zeros among them are not sent. Returns
// InvalidArgument for a bad Share.
absl::StatusOr<CodecPtr> TopK(double share, Precision values = Precision::kFp32);

// Keeps k = ceil(n * share) of a tensor's n values, any k as likely as any other,
// and sends seeds in place of their positions. They are scaled by n / k, except
// under error feedback or as int4 or signs. Returns InvalidArgument for a bad Share.
absl::StatusOr<CodecPtr> RandomK(double share, Precision values = Precision::kFp32);

// Keeps every value whose magnitude is above `threshold`, which is first rounded
// to float32. Returns InvalidArgument unless it is finite and at least 0.
absl::StatusOr<CodecPtr> Threshold(double threshold, Precision values = Precision::kFp32);

// In a job, has each matrix travel as one factor of this rank, in both directions. A tensor of more
// dimensions counts as a matrix with a row for each index of its first. Vectors, and matrices that
// would be no smaller so, go whole. Returns InvalidArgument unless the rank is from 1 to 1,024.
absl::StatusOr<CodecPtr> LowRank(int64_t rank, Precision values = Precision::kBf16);

struct QsgdOptions {
  // Up to 32,767. With 0, values are sent exactly.
  int64_t levels = 4;
  // The p of the p-norm, at least 1. Infinity gives the largest magnitude.
  double norm = 2;
  int64_t bucket = 512;
  // Takes the place of Philox as the source of numbers on [0, 1). Within a segment
  // it is asked for one number an element, in order, and none for a bucket of zeros.
  std::function<void(absl::Span<float> out)> uniforms;
};

// Stochastic quantization (Alistarh et al., 2017). In a bucket with the norm v, x
// becomes sign(x) * floor(levels * |x| / v + u) / levels * v, for a uniform u.
// Returns InvalidArgument if an option is out of range.
absl::StatusOr<CodecPtr> Qsgd(QsgdOptions options = {});

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_CODECS_H_
