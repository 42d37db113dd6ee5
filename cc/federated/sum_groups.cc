#include "cc/federated/sum_groups.h"

#include <algorithm>
#include <cmath>

namespace gradwire {

std::vector<size_t> GroupEnds(absl::Span<const double> rates, size_t least) {
  std::vector<size_t> ends;
  for (size_t begin = 0, end = 1; end + least <= rates.size(); ++end) {
    // If the smallest clients are too few, only as many join them as they need.
    const double next = end + least == rates.size() ? rates.back() : rates[end];
    if (end - begin >= least && next != rates[end - 1]) ends.push_back(begin = end);
  }
  if (!rates.empty()) ends.push_back(rates.size());
  return ends;
}

double CommonRateUpTo(const proto::Federation& settings, double cap) {
  double best = 0;
  for (const proto::Federation::Rate& each : settings.rates())
    best = std::max(best, each.rate() <= cap ? each.rate() : 0);
  return best > 0 ? best : std::ldexp(1, std::ilogb(cap));
}

}  // namespace gradwire
