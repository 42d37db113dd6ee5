#ifndef GRADWIRE_CC_EXPERIMENT_POINTS_H_
#define GRADWIRE_CC_EXPERIMENT_POINTS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace gradwire {

// A data set, dense and in double precision.
struct Points {
  size_t size() const { return labels.size(); }
  absl::Span<const double> Row(size_t index) const {
    return {values.data() + index * features, features};
  }

  // The first of a worker's points. Workers hold consecutive runs, as equal as may be.
  size_t FirstOf(size_t worker, size_t workers) const { return worker * size() / workers; }

  size_t features = 0;
  // Row after row.
  std::vector<double> values;
  std::vector<double> labels;
};

// Bounds on a data set. The exact solver's time grows with the product of the two.
struct PointLimits {
  // Returns ResourceExhausted, with the flag that raises the limit.
  absl::Status Check(uint64_t points, uint64_t features) const;

  int64_t max_features = 2048;
  // Points times features, at eight bytes each.
  int64_t max_values = int64_t{1} << 26;
};

// Returns the rows that `order` lists, each with a last feature of 1 if `add_bias`.
Points Arrange(const Points& points, absl::Span<const size_t> order, bool add_bias);

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_POINTS_H_
