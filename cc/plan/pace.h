// How a job finds the pace of optim/pace.h. Each worker brings the same few elements of its
// gradient to a vote, and the coordinator sees how much of them is noise.

#ifndef GRADWIRE_CC_PLAN_PACE_H_
#define GRADWIRE_CC_PLAN_PACE_H_

#include <cstddef>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace gradwire {

// About so many elements make a sample.
inline constexpr size_t kPaceSampleSize = 256;

// Returns a sample's bytes. The values must be finite.
std::string PackSample(absl::Span<const float> values);

// Returns how much smaller the mean of these samples is than each of them, from 1 to the root of
// their number and at most 4. It takes those that are as long as the longest, and needs two.
std::optional<double> PaceOf(absl::Span<const absl::string_view> samples);

}  // namespace gradwire

#endif  // GRADWIRE_CC_PLAN_PACE_H_
