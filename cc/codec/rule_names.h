#ifndef GRADWIRE_CC_CODEC_RULE_NAMES_H_
#define GRADWIRE_CC_CODEC_RULE_NAMES_H_

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cc/codec/compression.h"

namespace gradwire {

// Returns InvalidArgument if a rule's pattern matches none of these names, as after a slip of the
// pen. Its tensors would be compressed after all.
absl::Status CheckRuleNames(const Compression& compression, absl::Span<const std::string> names);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_RULE_NAMES_H_
