#ifndef GRADWIRE_CC_EXPERIMENT_LIBSVM_H_
#define GRADWIRE_CC_EXPERIMENT_LIBSVM_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "cc/base/byte_stream.h"
#include "cc/experiment/points.h"

namespace gradwire {

enum class Labels : uint8_t {
  kNumbers,
  // Any two values, of which the lower becomes -1 and the higher +1.
  kTwoClasses,
};

// Reads lines of the form `LABEL [qid:N] INDEX:VALUE ... [# comment]`. Indices count
// from 1, or from 0 if any is 0, and may come in any order. It takes any line ending,
// tabs, blank lines and UTF-8's byte-order mark. An error names the line, and a file
// is refused at the line that takes it past the `limits`.
absl::StatusOr<Points> ReadLibsvm(ByteSource& source, Labels labels,
                                  const PointLimits& limits = {});

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_LIBSVM_H_
