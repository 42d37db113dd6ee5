#ifndef GRADWIRE_CC_CODEC_CODEC_SPEC_H_
#define GRADWIRE_CC_CODEC_CODEC_SPEC_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/codec/codec.h"

namespace gradwire {

// Returns the codec for a spec such as "topk:0.01,values=bf16", in which case and
// spaces do not matter. InvalidArgument names the mistake and the choices.
absl::StatusOr<CodecPtr> ParseCodec(absl::string_view spec);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_CODEC_SPEC_H_
