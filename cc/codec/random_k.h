#ifndef GRADWIRE_CC_CODEC_RANDOM_K_H_
#define GRADWIRE_CC_CODEC_RANDOM_K_H_

#include "absl/status/statusor.h"
#include "cc/codec/codec.h"
#include "cc/codec/values.h"

namespace gradwire {

// Keeps k = ceil(n * share) of a tensor's n values, any k as likely as any other,
// and sends seeds in place of their positions. They are scaled by n / k, except
// under error feedback or as int4 or signs. Returns InvalidArgument for a bad Share.
absl::StatusOr<CodecPtr> RandomK(double share, Precision values = Precision::kFp32);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_RANDOM_K_H_
