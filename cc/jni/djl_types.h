#ifndef GRADWIRE_CC_JNI_DJL_TYPES_H_
#define GRADWIRE_CC_JNI_DJL_TYPES_H_

// DJL's PyTorch engine has no bfloat16, int16, uint16, uint32 or uint64: it calls
// such an array's type UNKNOWN, and ends the JVM when asked to make one.

#include <ATen/core/Tensor.h>

#include "absl/status/statusor.h"

namespace gradwire::jni {

// Returns the same values in a type that DJL has: bfloat16 as float32, int16 and
// uint16 as int32, uint32 and uint64 as int64. Returns InvalidArgument for a
// uint64 that does not fit.
absl::StatusOr<at::Tensor> WidenForDjl(const at::Tensor& tensor);

// The way back, from the type that WidenForDjl gives. Rounds to the nearest
// bfloat16, and returns InvalidArgument for an integer that does not fit.
absl::StatusOr<at::Tensor> NarrowFromDjl(const at::Tensor& tensor, at::ScalarType type);

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_DJL_TYPES_H_
