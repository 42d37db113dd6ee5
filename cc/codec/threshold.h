#ifndef GRADWIRE_CC_CODEC_THRESHOLD_H_
#define GRADWIRE_CC_CODEC_THRESHOLD_H_

#include "absl/status/statusor.h"
#include "cc/codec/codec.h"
#include "cc/codec/values.h"

namespace gradwire {

// Keeps every value whose magnitude is above `threshold`, which is first rounded
// to float32. Returns InvalidArgument unless it is finite and at least 0.
absl::StatusOr<CodecPtr> Threshold(double threshold, Precision values = Precision::kFp32);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_THRESHOLD_H_
