#ifndef GRADWIRE_CC_TENSOR_ELEMENT_TYPE_H_
#define GRADWIRE_CC_TENSOR_ELEMENT_TYPE_H_

#include <c10/core/ScalarType.h>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/tensor.pb.h"

namespace gradwire {

// A type that can be stored, as LibTorch and each format know it.
struct ElementType {
  c10::ScalarType scalar;
  proto::ElementType wire;
  absl::string_view safetensors;
};

// Each returns InvalidArgument, with the type's name, for one not on the list.
absl::StatusOr<ElementType> ElementTypeOf(c10::ScalarType scalar);
absl::StatusOr<ElementType> ElementTypeFromWire(proto::ElementType wire);
absl::StatusOr<ElementType> ElementTypeFromSafetensors(absl::string_view name);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_ELEMENT_TYPE_H_
