// How the scale of the loss follows the steps. It stays from 1 to 2^24.

#ifndef GRADWIRE_CC_WORKER_LOSS_SCALE_H_
#define GRADWIRE_CC_WORKER_LOSS_SCALE_H_

#include "absl/status/status.h"
#include "cc/worker/run_options.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {

// Returns InvalidArgument, naming the setting, if one is out of range.
absl::Status CheckLossScaling(const LossScaling& scaling);

// Returns `saved` if that is a scale, and else the first.
proto::LossScale StartingScale(const LossScaling& scaling, const proto::LossScale& saved = {});

// Whether a smaller scale might have kept the gradients finite.
inline bool CanShrink(const proto::LossScale& scale) { return scale.factor() > 1; }

// Each returns the scale that follows a step.
proto::LossScale AfterApplied(const LossScaling& scaling, proto::LossScale scale);
proto::LossScale AfterOverflow(proto::LossScale scale);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_LOSS_SCALE_H_
