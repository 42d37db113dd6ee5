#include "cc/tensor/operations.h"

#include <ATen/ops/cat.h>

#include <cstddef>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/tensor/describe.h"

namespace gradwire {
namespace {

using Tensors = std::vector<at::Tensor>;

// Returns `dimension` counted from the first.
absl::StatusOr<int64_t> FindDimension(const at::Tensor& tensor, int64_t dimension) {
  if (!tensor.defined() || tensor.layout() != at::kStrided)
    return Invalid("the tensor must be defined and dense");
  if (dimension < -tensor.dim() || dimension >= tensor.dim()) {
    return Invalid("a tensor of shape ", ShapeName(tensor.sizes()), " has no dimension ",
                   dimension);
  }
  return dimension < 0 ? dimension + tensor.dim() : dimension;
}

absl::Status CheckParts(int64_t parts) {
  if (parts >= 1 && parts <= kMaxParts) return absl::OkStatus();
  return Invalid("the number of parts must be from 1 to ", kMaxParts, ", but is ", parts);
}

bool Fits(const at::Tensor& part, const at::Tensor& first, int64_t dimension) {
  if (part.scalar_type() != first.scalar_type() || part.dim() != first.dim()) return false;
  for (int64_t i = 0; i < first.dim(); ++i) {
    if (i != dimension && part.size(i) != first.size(i)) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<Tensors> Split(const at::Tensor& tensor, int64_t parts, int64_t dimension) {
  GRADWIRE_RETURN_IF_ERROR(CheckParts(parts));
  GRADWIRE_ASSIGN_OR_RETURN(dimension, FindDimension(tensor, dimension));
  return CatchAsStatus(
      [&]() -> absl::StatusOr<Tensors> { return tensor.tensor_split(parts, dimension); });
}

absl::StatusOr<at::Tensor> Merge(TensorSpan parts, int64_t dimension) {
  if (parts.empty()) return Invalid("there are no parts to merge");
  for (size_t i = 0; i < parts.size(); ++i) {
    const absl::StatusOr<int64_t> found = FindDimension(parts[i], dimension);
    if (!found.ok()) return Annotate(absl::StrCat("part ", i), found.status());
    if (!Fits(parts[i], parts[0], *found)) {
      return Invalid("part ", i, " is ", Describe(parts[i]), ", which cannot be joined to part 0, ",
                     Describe(parts[0]), ", along dimension ", dimension);
    }
    if (parts[i].device() != parts[0].device()) {
      return Invalid("part ", i, " is on ", parts[i].device().str(), ", but part 0 is on ",
                     parts[0].device().str());
    }
  }
  return CatchAsStatus([&]() -> absl::StatusOr<at::Tensor> {
    return at::cat(at::TensorList(parts.data(), parts.size()), dimension);
  });
}

absl::StatusOr<Tensors> ShardRows(const at::Tensor& tensor, int64_t rows) {
  if (rows < 1) return Invalid("a piece must have at least 1 row, but ", rows, " were asked for");
  GRADWIRE_RETURN_IF_ERROR(FindDimension(tensor, 0).status());
  if (tensor.size(0) <= rows) return Tensors{tensor};
  GRADWIRE_RETURN_IF_ERROR(CheckParts((tensor.size(0) - 1) / rows + 1));
  return CatchAsStatus([&]() -> absl::StatusOr<Tensors> { return tensor.split(rows); });
}

absl::StatusOr<at::Tensor> ReducePrecision(const at::Tensor& tensor, at::ScalarType type) {
  GRADWIRE_RETURN_IF_ERROR(CheckFloating("the tensor", tensor));
  if (tensor.layout() != at::kStrided) return Invalid("the tensor must be dense");
  if (type != at::kHalf && type != at::kBFloat16 && type != at::kFloat) {
    return Invalid("precision can be reduced to float16, bfloat16 or float32, but not to ",
                   TypeName(type));
  }
  return CatchAsStatus([&]() -> absl::StatusOr<at::Tensor> {
    constexpr double kLargestHalf = 65504;
    at::Tensor result = tensor.detach().to(type, /*non_blocking=*/false, /*copy=*/true);
    if (type == at::kHalf) result.clamp_(-kLargestHalf, kLargestHalf);
    return result;
  });
}

}  // namespace gradwire
