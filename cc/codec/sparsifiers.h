#ifndef GRADWIRE_CC_CODEC_SPARSIFIERS_H_
#define GRADWIRE_CC_CODEC_SPARSIFIERS_H_

// The codecs that send only some of the values.

#include "absl/status/statusor.h"
#include "cc/codec/codec.h"
#include "cc/codec/values.h"

namespace gradwire {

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

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_SPARSIFIERS_H_
