#ifndef GRADWIRE_CC_CODEC_DEVICE_LEVELS_H_
#define GRADWIRE_CC_CODEC_DEVICE_LEVELS_H_

// The arithmetic of QSGD on a device. The functions throw what ATen throws.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <utility>

#include "cc/codec/device_encoding.h"

namespace gradwire {

// Returns the p-norm of each bucket, as float32. One that overflows stops at the largest.
at::Tensor BucketNorms(const DeviceEncoding& encoding, double p, int64_t bucket);

// Returns where a stretch has a level above 0, and the numbers q of LEVELS as 16 bits each.
std::pair<at::Tensor, at::Tensor> RoundToLevels(const DeviceEncoding& encoding,
                                                const Stretch& stretch, const at::Tensor& norms,
                                                int64_t bucket, int64_t levels);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_DEVICE_LEVELS_H_
