#include "cc/tensor/element_type.h"

#include <array>

#include "cc/base/errors.h"

namespace gradwire {
namespace {

constexpr std::array<ElementType, 14> kTypes = {{
    {c10::kFloat, proto::ELEMENT_TYPE_FLOAT32, "F32"},
    {c10::kDouble, proto::ELEMENT_TYPE_FLOAT64, "F64"},
    {c10::kHalf, proto::ELEMENT_TYPE_FLOAT16, "F16"},
    {c10::kBFloat16, proto::ELEMENT_TYPE_BFLOAT16, "BF16"},
    {c10::kChar, proto::ELEMENT_TYPE_INT8, "I8"},
    {c10::kShort, proto::ELEMENT_TYPE_INT16, "I16"},
    {c10::kInt, proto::ELEMENT_TYPE_INT32, "I32"},
    {c10::kLong, proto::ELEMENT_TYPE_INT64, "I64"},
    {c10::kByte, proto::ELEMENT_TYPE_UINT8, "U8"},
    {c10::kUInt16, proto::ELEMENT_TYPE_UINT16, "U16"},
    {c10::kUInt32, proto::ELEMENT_TYPE_UINT32, "U32"},
    {c10::kUInt64, proto::ELEMENT_TYPE_UINT64, "U64"},
    {c10::kBool, proto::ELEMENT_TYPE_BOOL, "BOOL"},
    {c10::kComplexFloat, proto::ELEMENT_TYPE_COMPLEX64, "C64"},
}};

}  // namespace

absl::StatusOr<ElementType> ElementTypeOf(c10::ScalarType scalar) {
  for (const ElementType& type : kTypes) {
    if (type.scalar == scalar) return type;
  }
  return Invalid("the type ", c10::toString(scalar), " cannot be stored; convert it first");
}

absl::StatusOr<ElementType> ElementTypeFromWire(proto::ElementType wire) {
  for (const ElementType& type : kTypes) {
    if (type.wire == wire) return type;
  }
  if (wire == proto::ELEMENT_TYPE_STRING) {
    return Invalid("the elements are strings, for which LibTorch has no type");
  }
  return Invalid("there is no element type number ", static_cast<int>(wire));
}

absl::StatusOr<ElementType> ElementTypeFromSafetensors(absl::string_view name) {
  for (const ElementType& type : kTypes) {
    if (type.safetensors == name) return type;
  }
  return Invalid("the type ", Quoted(name), " is not supported");
}

}  // namespace gradwire
