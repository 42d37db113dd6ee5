#ifndef GRADWIRE_CC_CODEC_TOP_K_H_
#define GRADWIRE_CC_CODEC_TOP_K_H_

#include "absl/status/statusor.h"
#include "cc/codec/codec.h"
#include "cc/codec/values.h"

namespace gradwire {

// Keeps the k = ceil(n * share) of a tensor's n values that have the largest
// magnitudes; ties go to the lower index. Zeros among them are not sent. Returns
// InvalidArgument for a bad Share.
absl::StatusOr<CodecPtr> TopK(double share, Precision values = Precision::kFp32);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_TOP_K_H_
