#ifndef GRADWIRE_CC_TABLE_CENSUS_H_
#define GRADWIRE_CC_TABLE_CENSUS_H_

#include <array>
#include <cstdint>
#include <vector>

#include "cc/table/id_hash.h"
#include "cc/table/row_index.h"

namespace gradwire {

// A table's clock, and the count of its living entries in each bucket.
//
// Eviction only moves the horizon: an entry with a lower stamp is dead, whenever its memory is
// taken back. The counts therefore depend on nothing but the steps, and so does what a limit
// refuses. To keep them, entries die in cohorts, each of a sixteenth of the age. Not safe for
// concurrent use.
class Census {
 public:
  // `age` is as TableOptions::evict_after.
  Census(uint32_t age, uint32_t steps, uint32_t horizon);

  uint32_t steps() const { return steps_; }
  uint32_t horizon() const { return horizon_; }
  bool IsLiving(const RowEntry& entry) const { return entry.stamp >= horizon_; }

  // A step is BeginStep, the changes to its entries, and Evict.
  void BeginStep();
  void Evict();

  // Each takes a living entry.
  void Add(uint32_t bucket, const RowEntry& entry) { Count(bucket, entry, 1); }
  void Remove(uint32_t bucket, const RowEntry& entry) { Count(bucket, entry, -1); }
  void Restamp(uint32_t bucket, RowEntry& entry) {
    if (age_ != 0) Remove(bucket, entry);
    entry.stamp = steps_;
    if (age_ != 0) Add(bucket, entry);
  }

  // Each counts the entries with rows, or else those without.
  int64_t InBucket(uint32_t bucket, bool with_rows) const {
    return living_[with_rows ? 1 : 0][bucket];
  }
  int64_t Total(bool with_rows) const { return totals_[with_rows ? 1 : 0]; }

 private:
  using Counts = std::array<std::array<int32_t, kBuckets>, 2>;

  void Count(uint32_t bucket, const RowEntry& entry, int32_t change);

  const uint32_t age_;
  const uint32_t cohort_steps_;
  uint32_t steps_;
  uint32_t horizon_;
  Counts living_{};
  std::array<int64_t, 2> totals_{};
  // A ring, which is empty if nothing ages.
  std::vector<Counts> cohorts_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_CENSUS_H_
