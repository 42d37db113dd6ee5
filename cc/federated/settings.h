#ifndef GRADWIRE_CC_FEDERATED_SETTINGS_H_
#define GRADWIRE_CC_FEDERATED_SETTINGS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "proto/federated.pb.h"

namespace gradwire {

inline constexpr int64_t kMostInARound = 1'000'000;

// The most clients that a private round waits to hear from, before its draw.
inline constexpr int64_t kLargestAudience = 100'000;

// Within these, neither a private round's steps nor its noise leave the range of a float.
inline constexpr double kSmallestClipNorm = 1e-12;
inline constexpr double kLargestClipNorm = 1e12;

// Fills in the defaults. InvalidArgument names a setting that is out of range, or that does not go
// with another.
absl::Status CompleteSettings(proto::Federation& settings);

// Returns InvalidArgument unless so many clients may evaluate the model.
absl::Status CheckEvaluation(const proto::Federation& settings, int64_t clients);

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_SETTINGS_H_
