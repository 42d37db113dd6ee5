#include "cc/table/census.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

namespace gradwire {
namespace {

constexpr uint32_t kCohorts = 16;

}  // namespace

Census::Census(uint32_t age, uint32_t steps, uint32_t horizon)
    : age_(age),
      cohort_steps_((age + kCohorts - 1) / kCohorts),
      steps_(steps),
      horizon_(horizon),
      cohorts_(age == 0 ? 0 : kCohorts + 2) {
  Evict();
}

void Census::BeginStep() {
  if (steps_ == std::numeric_limits<uint32_t>::max())
    throw std::length_error("a table takes at most 2^32 - 1 steps");
  ++steps_;
}

void Census::Evict() {
  if (age_ == 0 || steps_ < age_) return;
  const uint32_t first_living = (steps_ - age_ + 1) / cohort_steps_;
  if (first_living * cohort_steps_ <= horizon_) return;
  horizon_ = first_living * cohort_steps_;
  Counts& dying = cohorts_[(first_living - 1) % cohorts_.size()];
  for (const size_t kind : {0, 1}) {
    for (uint32_t bucket = 0; bucket < kBuckets; ++bucket) {
      living_[kind][bucket] -= dying[kind][bucket];
      totals_[kind] -= dying[kind][bucket];
    }
  }
  dying = {};
}

void Census::Count(uint32_t bucket, const RowEntry& entry, int32_t change) {
  const size_t kind = entry.has_row() ? 1 : 0;
  living_[kind][bucket] += change;
  totals_[kind] += change;
  if (age_ != 0) cohorts_[entry.stamp / cohort_steps_ % cohorts_.size()][kind][bucket] += change;
}

}  // namespace gradwire
