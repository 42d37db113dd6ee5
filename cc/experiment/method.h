#ifndef GRADWIRE_CC_EXPERIMENT_METHOD_H_
#define GRADWIRE_CC_EXPERIMENT_METHOD_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/codec/compression.h"

namespace gradwire {

// What the methods of a comparison have in common, unless their own text differs.
struct MethodDefaults {
  // Of a preset's quantizer.
  int64_t levels_up = 1;
  int64_t levels_down = 1;
  double norm = 2;

  double participation = 1;
  bool average = false;
};

// Reads a compression spec, which may begin with a preset's name alone, as in "mcm"
// or "diana; up=randomk:0.1".
absl::StatusOr<Compression> ParseMethod(absl::string_view text,
                                        const MethodDefaults& defaults = {});

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_METHOD_H_
