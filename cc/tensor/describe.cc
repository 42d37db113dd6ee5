#include "cc/tensor/describe.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace gradwire {

std::string TypeName(at::ScalarType type) { return c10::getDtypeNames(type).first; }

std::string ShapeName(at::IntArrayRef shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

std::string Describe(const at::Tensor& tensor) {
  return absl::StrCat(TypeName(tensor.scalar_type()), " ", ShapeName(tensor.sizes()));
}

std::string TensorLabel(absl::string_view name) {
  return absl::StrCat("tensor \"", absl::Utf8SafeCHexEscape(name.substr(0, 256)), "\"");
}

}  // namespace gradwire
