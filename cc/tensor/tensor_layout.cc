#include "cc/tensor/tensor_layout.h"

#include <utf8_validity.h>

#include <algorithm>
#include <cstddef>

#include "absl/algorithm/container.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/tensor/describe.h"

namespace gradwire {
namespace {

constexpr size_t kMaxDimensions = 64;
constexpr size_t kMaxNameBytes = 4096;

}  // namespace

absl::StatusOr<TensorLayout> MakeLayout(const ElementType& type, absl::Span<const int64_t> shape) {
  if (shape.size() > kMaxDimensions) {
    return Invalid("the shape has ", shape.size(), " dimensions, and the most is ", kMaxDimensions);
  }
  TensorLayout layout{type, {shape.begin(), shape.end()}};
  auto bytes = static_cast<int64_t>(c10::elementSize(type.scalar));
  for (const int64_t size : shape) {
    if (size < 0) return Invalid("the shape ", ShapeName(layout.shape), " has a negative size");
    // An empty tensor has strides too, and they must not overflow.
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      return Invalid("the shape ", ShapeName(layout.shape), " overflows a 64-bit size");
    }
  }
  layout.bytes = absl::c_linear_search(shape, 0) ? 0 : bytes;
  return layout;
}

absl::StatusOr<TensorLayout> LayoutOf(const at::Tensor& tensor) {
  if (!tensor.defined()) return Invalid("the tensor is undefined");
  if (tensor.layout() != at::kStrided || tensor.is_nested()) {
    return Invalid("only dense tensors can be stored; make this one dense first");
  }
  GRADWIRE_ASSIGN_OR_RETURN(const ElementType type, ElementTypeOf(tensor.scalar_type()));
  return MakeLayout(type, tensor.sizes());
}

absl::Status CheckTensorName(absl::string_view name) {
  if (name.size() > kMaxNameBytes) {
    return Invalid("the name has ", name.size(), " bytes, and the most is ", kMaxNameBytes);
  }
  if (!utf8_range::IsStructurallyValid(name)) return Invalid("the name is not UTF-8");
  return absl::OkStatus();
}

absl::Status AboutTensor(absl::string_view name, const absl::Status& status) {
  if (status.ok()) return status;
  return Annotate(TensorLabel(name), status);
}

}  // namespace gradwire
