#include "cc/experiment/curve.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

namespace gradwire {

std::vector<MeanSample> MeanCurve(const Outcome& outcome) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto seeds = static_cast<double>(outcome.curves.size());
  std::vector<MeanSample> means;
  for (size_t index = 0; seeds > 0; ++index) {
    MeanSample mean{0, 0, kInfinity, -kInfinity};
    for (const Curve& curve : outcome.curves) {
      if (index == curve.samples.size()) return means;
      const Sample& sample = curve.samples[index];
      const double log_excess = std::log10(sample.excess_loss);
      mean.round = sample.round;
      mean.log_excess += log_excess / seeds;
      mean.lowest = std::min(mean.lowest, log_excess);
      mean.highest = std::max(mean.highest, log_excess);
      mean.bytes_up += static_cast<double>(sample.bytes_up) / seeds;
      mean.bytes_down += static_cast<double>(sample.bytes_down) / seeds;
    }
    means.push_back(mean);
  }
  return means;
}

}  // namespace gradwire
