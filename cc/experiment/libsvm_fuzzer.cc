#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/string_stream.h"
#include "cc/experiment/libsvm.h"
#include "cc/testing/fuzzer.h"

namespace gradwire::testing {

void FuzzOneInput(absl::string_view input) {
  constexpr PointLimits kLimits{/*max_features=*/64, /*max_values=*/4096};
  for (const Labels labels : {Labels::kNumbers, Labels::kTwoClasses}) {
    StringSource source(input);
    const absl::StatusOr<Points> points = ReadLibsvm(source, labels, kLimits);
    if (!points.ok()) continue;
    Require(points->features > 0 && points->values.size() == points->size() * points->features,
            "every point has every feature");
    Require(kLimits.Check(points->size(), points->features).ok(), "the limits hold");
    Require(absl::c_all_of(points->values, [](double value) { return std::isfinite(value); }),
            "values are finite");
    Require(labels == Labels::kNumbers ||
                absl::c_all_of(points->labels, [](double label) { return std::abs(label) == 1; }),
            "classes are -1 and +1");
  }
}

}  // namespace gradwire::testing
