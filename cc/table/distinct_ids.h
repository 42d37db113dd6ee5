#ifndef GRADWIRE_CC_TABLE_DISTINCT_IDS_H_
#define GRADWIRE_CC_TABLE_DISTINCT_IDS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace gradwire {

// Numbers ids from 0, in the order in which each first comes. Not safe for concurrent use.
class DistinctIds {
 public:
  // It may be given `most` ids in all, which must be below 2^31.
  explicit DistinctIds(size_t most);

  // Returns the number of each.
  std::vector<uint32_t> Add(absl::Span<const int64_t> ids);

  absl::Span<const int64_t> ids() const { return absl::MakeConstSpan(ids_).first(size_); }

 private:
  int shift_;
  // Each is 0, or a number plus 1.
  std::vector<uint32_t> places_;
  std::vector<int64_t> ids_;
  uint32_t size_ = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_DISTINCT_IDS_H_
