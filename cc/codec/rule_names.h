#ifndef GRADWIRE_CC_CODEC_RULE_NAMES_H_
#define GRADWIRE_CC_CODEC_RULE_NAMES_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/codec/compression.h"

namespace gradwire {

// Returns InvalidArgument if a rule's pattern matches none of these names, as after a slip of the
// pen. Its tensors would be compressed after all.
absl::Status CheckRuleNames(const Compression& compression, absl::Span<const std::string> names);

// The same for one pattern, which the message calls `what`.
absl::Status CheckPattern(absl::string_view what, const std::string& pattern,
                          absl::Span<const std::string> names);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_RULE_NAMES_H_
