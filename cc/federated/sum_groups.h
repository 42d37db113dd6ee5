// Which clients are summed together. Those of one sum have one sub-model, so no weight is in the
// hands of fewer than all of them. No client is in two sums, so no difference of sums shows one.

#ifndef GRADWIRE_CC_FEDERATED_SUM_GROUPS_H_
#define GRADWIRE_CC_FEDERATED_SUM_GROUPS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "proto/federated.pb.h"

namespace gradwire {

// The size of a group that can lose a few clients, and still be uncovered.
inline int64_t SafeGroupSize(const proto::Federation::SecureAggregation& secure) {
  return secure.fewest_clients() + (secure.fewest_clients() + 3) / 4;
}

// Takes rates in falling order, and returns where each group ends. A group trains at the rate of
// its last client. Each has at least `least`, unless there is only one.
std::vector<size_t> GroupEnds(absl::Span<const double> rates, size_t least);

// Returns the largest of the settings' rates, or else of the powers of 2, that is at most `cap`.
// Each different rate costs the server a sum of its own.
double CommonRateUpTo(const proto::Federation& settings, double cap);

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_SUM_GROUPS_H_
