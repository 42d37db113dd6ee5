#include "cc/federated/label_mask.h"

#include <ATen/ops/full.h>

#include <cmath>

#include "cc/base/errors.h"

namespace gradwire {

absl::StatusOr<at::Tensor> LabelMask(int64_t classes, absl::Span<const int64_t> held,
                                     float margin) {
  if (classes < 1) return Invalid("there must be at least 1 class, but there are ", classes);
  if (!std::isfinite(margin) || margin < 0)
    return Invalid("a margin must be finite and at least 0, but is ", margin);
  at::Tensor mask = at::full({classes}, -margin, at::kFloat);
  for (const int64_t label : held) {
    if (label < 0 || label >= classes)
      return Invalid("the label ", label, " is not one of ", classes, " classes");
    mask.mutable_data_ptr<float>()[label] = 0;
  }
  return mask;
}

}  // namespace gradwire
