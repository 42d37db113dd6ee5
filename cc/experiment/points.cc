#include "cc/experiment/points.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace gradwire {

absl::Status PointLimits::Check(uint64_t points, uint64_t features) const {
  if (features > static_cast<uint64_t>(max_features)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        features, " features are more than the limit of ", max_features, " (--max_features)"));
  }
  if (points > static_cast<uint64_t>(max_values) / std::max<uint64_t>(features, 1)) {
    return absl::ResourceExhaustedError(absl::StrCat(points, " points of ", features,
                                                     " features are more than the limit of ",
                                                     max_values, " values (--max_values)"));
  }
  return absl::OkStatus();
}

Points Arrange(const Points& points, absl::Span<const size_t> order, bool add_bias) {
  Points result;
  result.features = points.features + (add_bias ? 1 : 0);
  result.values.reserve(order.size() * result.features);
  for (const size_t index : order) {
    const absl::Span<const double> row = points.Row(index);
    result.values.insert(result.values.end(), row.begin(), row.end());
    if (add_bias) result.values.push_back(1);
    result.labels.push_back(points.labels[index]);
  }
  return result;
}

}  // namespace gradwire
