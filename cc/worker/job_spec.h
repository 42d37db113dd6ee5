#ifndef GRADWIRE_CC_WORKER_JOB_SPEC_H_
#define GRADWIRE_CC_WORKER_JOB_SPEC_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/local/model_tensor.h"
#include "cc/optim/optimizer.h"
#include "cc/plan/plan.h"
#include "cc/worker/run_options.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Returns what the workers of a run with this model must agree on. It leaves out
// the tensors that FindTies lists.
absl::StatusOr<proto::JobSpec> MakeJobSpec(const Optimizer& optimizer, const RunOptions& options,
                                           ModelSpan model);

// Returns InvalidArgument if a setting is out of range, or if settings do not go together.
absl::Status CheckJobOptions(const Optimizer& optimizer, const RunOptions& options);

// Returns InvalidArgument if a rule of the compression names none of the plan's tensors.
absl::Status CheckRules(const Plan& plan);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_JOB_SPEC_H_
