#ifndef GRADWIRE_CC_EXPERIMENT_TEST_BED_H_
#define GRADWIRE_CC_EXPERIMENT_TEST_BED_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/strings/string_view.h"
#include "cc/experiment/objective.h"
#include "cc/experiment/points.h"

namespace gradwire {

// Whether the workers' data have one distribution.
enum class Split : uint8_t { kLike, kUnlike };
inline constexpr std::array<absl::string_view, 2> kSplitNames = {"like", "unlike"};

// The synthetic data of the Artemis and MCM papers (Philippenko and Dieuleveut).
// docs/compare.md has the distributions.
struct TestBed {
  Points Draw(uint64_t seed) const;

  Loss loss = Loss::kLeastSquares;
  Split split = Split::kLike;
  size_t workers = 10;
  size_t points_each = 200;
  // Least squares has a bias as well.
  size_t features = 20;
};

// Returns a user's points with a bias, in the order that deals them to workers:
// shuffled, and for unlike workers then sorted by label.
Points Deal(const Points& points, Split split, uint64_t seed);

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_TEST_BED_H_
