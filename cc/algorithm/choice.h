#ifndef GRADWIRE_CC_ALGORITHM_CHOICE_H_
#define GRADWIRE_CC_ALGORITHM_CHOICE_H_

// All that the later layers see of the algorithms.

#include <cstdint>
#include <limits>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/algorithm/shard_end.h"
#include "cc/algorithm/worker_end.h"
#include "cc/plan/plan.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Returns the plan of a job, with the terms of the algorithm that its settings choose. It fails as
// Plan::Draft does, and with InvalidArgument for settings that cannot be combined.
absl::StatusOr<std::shared_ptr<const Plan>> MakePlan(
    proto::JobSpec spec, double max_shard_bytes = std::numeric_limits<double>::infinity());

// Returns the plan that an `open` one becomes, once its job has chosen this spec.
absl::StatusOr<std::shared_ptr<const Plan>> PlanChoice(const Plan& open, absl::string_view choice);
// Whether such a plan has the same kinds of ends, and the same shard for each part. Only then can
// it be chosen once the job has started.
bool CanTakeOver(const Plan& open, const Plan& chosen);

// Each returns an end for one tensor of such a plan, which must outlive it.
std::unique_ptr<WorkerEnd> NewWorkerEnd(const Plan& plan, uint32_t number);
std::unique_ptr<ShardEnd> NewShardEnd(const Plan& plan, uint32_t number);

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_CHOICE_H_
