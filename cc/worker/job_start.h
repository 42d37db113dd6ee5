#ifndef GRADWIRE_CC_WORKER_JOB_START_H_
#define GRADWIRE_CC_WORKER_JOB_START_H_

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cc/client/exchange.h"
#include "cc/local/model_tensor.h"
#include "cc/worker/training.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Gives a worker that has just joined the job's weights, and moves `training` to the job's step.
//
// In a job that is under way, those are the other workers'. Otherwise all start it together: from
// the newest checkpoint, if they `may_resume`, or else from the first worker's weights. That is an
// error if any comes with the `loss` of a job before. The Exchange must be bound to `model`.
absl::Status StartJob(Training& training, Exchange& exchange, ModelSpan model, bool may_resume,
                      bool too_late, const absl::Status& loss);

// Reports the workers that are missing from a gathering.
void NotePresent(Training& training, absl::Span<const proto::Contribution> present);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_JOB_START_H_
