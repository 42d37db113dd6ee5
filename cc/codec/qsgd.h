#ifndef GRADWIRE_CC_CODEC_QSGD_H_
#define GRADWIRE_CC_CODEC_QSGD_H_

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/codec/codec.h"

namespace gradwire {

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

#endif  // GRADWIRE_CC_CODEC_QSGD_H_
