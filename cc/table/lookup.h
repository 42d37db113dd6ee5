// Looks ids up in tables, as an operator of autograd's. `anchors` has one for each table, and a
// Feature names one by its place there.

#ifndef GRADWIRE_CC_TABLE_LOOKUP_H_
#define GRADWIRE_CC_TABLE_LOOKUP_H_

#include <ATen/core/Tensor.h>

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/table/feature.h"

namespace gradwire {

struct LookUpOptions {
  // Gives one tensor, with all the results side by side.
  bool concatenates = false;
  // Whether a step is to follow; see RemoteRows::Read.
  bool training = true;
};

// Returns float32 rows for each feature, on the device of its ids. The backward pass gives each
// anchor that requires a gradient those of its rows. Returns InvalidArgument, naming the table, for
// a bad feature.
absl::StatusOr<std::vector<at::Tensor>> LookUp(absl::Span<const at::Tensor> anchors,
                                               absl::Span<const Feature> features,
                                               LookUpOptions options);

// In a job, has the next step bring the rows of these features along. Otherwise it does nothing.
absl::Status Prefetch(absl::Span<const at::Tensor> anchors, absl::Span<const Feature> features);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_LOOKUP_H_
