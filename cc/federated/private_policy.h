#ifndef GRADWIRE_CC_FEDERATED_PRIVATE_POLICY_H_
#define GRADWIRE_CC_FEDERATED_PRIVATE_POLICY_H_

#include <memory>

#include "absl/status/statusor.h"
#include "cc/base/file_system.h"
#include "cc/federated/policy.h"
#include "cc/federated/round_context.h"

namespace gradwire {

// DP-FedAvg (McMahan et al.), with the adaptive clipping of Andrew et al. It draws a secret Poisson
// sample, adds noise to the sum of the clipped changes, and divides by the number of clients that
// it expected. InvalidArgument names what would void the guarantee.
absl::StatusOr<std::unique_ptr<Policy>> NewPrivatePolicy(const RoundContext& context,
                                                         FileSystem& files);

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_PRIVATE_POLICY_H_
