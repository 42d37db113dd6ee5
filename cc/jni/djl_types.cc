#include "cc/jni/djl_types.h"

#include "cc/base/errors.h"
#include "cc/tensor/describe.h"

namespace gradwire::jni {
namespace {

at::ScalarType DjlType(at::ScalarType type) {
  switch (type) {
    case at::kBFloat16:
      return at::kFloat;
    case at::kShort:
    case at::kUInt16:
      return at::kInt;
    case at::kUInt32:
    case at::kUInt64:
      return at::kLong;
    default:
      return type;
  }
}

}  // namespace

absl::StatusOr<at::Tensor> WidenForDjl(const at::Tensor& tensor) {
  at::Tensor wide = tensor.to(DjlType(tensor.scalar_type()));
  if (tensor.scalar_type() == at::kUInt64 && wide.lt(0).any().item<bool>()) {
    return Invalid("a uint64 value does not fit in int64, the widest integer that DJL has");
  }
  return wide;
}

absl::StatusOr<at::Tensor> NarrowFromDjl(const at::Tensor& tensor, at::ScalarType type) {
  if (tensor.scalar_type() == type) return tensor;
  if (tensor.scalar_type() != DjlType(type)) {
    return Invalid("to be stored as ", TypeName(type), " an array must be ",
                   TypeName(DjlType(type)), ", but this is ", TypeName(tensor.scalar_type()));
  }
  at::Tensor narrow = tensor.detach().to(type);
  if (type == at::kBFloat16) return narrow;
  const absl::StatusOr<at::Tensor> wide = WidenForDjl(narrow);
  if (!wide.ok() || !wide->equal(tensor))
    return Invalid("a value does not fit in ", TypeName(type));
  return narrow;
}

}  // namespace gradwire::jni
