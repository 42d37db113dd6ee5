#ifndef GRADWIRE_CC_CODEC_PARALLEL_H_
#define GRADWIRE_CC_CODEC_PARALLEL_H_

#include <cstddef>

#include "absl/functional/function_ref.h"

namespace gradwire {

// Calls `function` for 0 to `count` - 1 on LibTorch's threads, with denormal
// numbers flushed to zero whatever the caller's mode.
void ForEachInParallel(size_t count, absl::FunctionRef<void(size_t)> function);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_PARALLEL_H_
