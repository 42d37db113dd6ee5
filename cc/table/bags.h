#ifndef GRADWIRE_CC_TABLE_BAGS_H_
#define GRADWIRE_CC_TABLE_BAGS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/table/feature.h"

namespace gradwire {

// A Feature that has been checked, in host memory. Each row of its result is a weighted sum.
struct Bags {
  // Returns InvalidArgument, naming the cause. Throws what ATen throws.
  static absl::StatusOr<Bags> Of(const Feature& feature);

  absl::Span<const int64_t> Ids() const {
    return {ids.const_data_ptr<int64_t>(), static_cast<size_t>(ids.numel())};
  }
  // Each is null where RowSum can do without it.
  const uint32_t* Places() const { return places.empty() ? nullptr : places.data(); }
  const float* Scales() const {
    return scales.defined() ? scales.const_data_ptr<float>() : nullptr;
  }

  at::Tensor ids;
  // Of the result, but for its width; and the rows that makes.
  std::vector<int64_t> shape;
  int64_t rows = 0;
  // By id: the row that it is added to, and what it is multiplied by. Autograd leads from the
  // second to the feature's weights.
  std::vector<uint32_t> places;
  at::Tensor scales;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_BAGS_H_
