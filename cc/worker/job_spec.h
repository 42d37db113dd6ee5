#ifndef GRADWIRE_CC_WORKER_JOB_SPEC_H_
#define GRADWIRE_CC_WORKER_JOB_SPEC_H_

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/local/local.h"
#include "cc/local/model_tensor.h"
#include "cc/optim/optimizer.h"
#include "cc/plan/plan.h"
#include "cc/worker/run_options.h"

namespace gradwire {

// Returns the plan of a job with this model, whose spec all the workers must agree on. It leaves
// out the tensors that FindTies lists.
absl::StatusOr<std::shared_ptr<const Plan>> PlanJob(const Local& local, const RunOptions& options,
                                                    ModelSpan model);

// Returns InvalidArgument if a setting is out of range, or if settings do not go together.
absl::Status CheckJobOptions(const Optimizer& optimizer, const RunOptions& options);

// Returns InvalidArgument if a rule of the compression names none of the plan's tensors.
absl::Status CheckRules(const Plan& plan);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_JOB_SPEC_H_
