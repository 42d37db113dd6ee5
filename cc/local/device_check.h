#ifndef GRADWIRE_CC_LOCAL_DEVICE_CHECK_H_
#define GRADWIRE_CC_LOCAL_DEVICE_CHECK_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "cc/device/fence.h"
#include "cc/device/pinned.h"
#include "cc/optim/update.h"
#include "cc/tensor/square_sums.h"

namespace gradwire {

// The check of a step whose parameters are all on devices. It is made there, so that the update can
// follow it at once and skip itself. The host learns the outcome whenever it likes. The functions
// throw what ATen throws.
class DeviceCheck {
 public:
  struct Terms {
    at::Device device;
    std::vector<SquareSums::Started> gradients;
    // These have no part in the norm. Their positions count on from those of the gradients.
    std::vector<SquareSums::Started> buffers;
    // By position: the largest sum of squares that will do.
    std::vector<double> limits;
    double rescale;
    std::optional<double> max_norm;
  };

  struct Outcome {
    double norm;
    // The first position that is over its limit or a NaN.
    std::optional<size_t> refused;
  };

  // Does not wait. `held_limits` keeps the limits on the device from step to step.
  DeviceCheck(const Terms& terms, Resident& held_limits);

  const Gate& gate() const { return gate_; }

  // Waits for the check, though not for any work that has followed it.
  Outcome Await() const;

 private:
  Gate gate_;
  // These three are in the order of the sums. The last number and limit are the squared norm's.
  std::vector<size_t> positions_;
  std::vector<double> limits_;
  at::Tensor fetched_;
  Fence arrived_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_DEVICE_CHECK_H_
