#ifndef GRADWIRE_CC_LOCAL_ROW_GRADIENT_H_
#define GRADWIRE_CC_LOCAL_ROW_GRADIENT_H_

#include "absl/status/statusor.h"
#include "cc/local/replicas.h"
#include "cc/table/row_set.h"

namespace gradwire {

// Sums the gradients of a table, or of a matrix that is updated by rows. A matrix's rows come in
// order, on the device of its first weight and in its ComputeType. Of a dense gradient it takes
// those that are not all zeros. It fails as GetRowGradients does, and throws what ATen throws.
absl::StatusOr<RowSet> SumRowGradients(const Replicas& parameter);

// Drops those gradients. To zero one that is dense would cost every later step all its rows.
void ReleaseRowGradients(const Replicas& parameter);

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_ROW_GRADIENT_H_
