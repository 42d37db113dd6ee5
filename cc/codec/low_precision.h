#ifndef GRADWIRE_CC_CODEC_LOW_PRECISION_H_
#define GRADWIRE_CC_CODEC_LOW_PRECISION_H_

#include "cc/codec/codec.h"
#include "cc/codec/values.h"

namespace gradwire {

// Sends every value, rounded. The integers have a scale and a zero point for each
// block of 256. A sign stands for the mean magnitude of its segment.
CodecPtr LowPrecision(Precision precision);

// Sends every value as it is.
CodecPtr Exact();

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_LOW_PRECISION_H_
