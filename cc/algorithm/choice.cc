#include "cc/algorithm/choice.h"

#include <utility>

#include "cc/algorithm/algorithm.h"
#include "cc/algorithm/catalog.h"
#include "cc/algorithm/parameter_shard_end.h"
#include "cc/algorithm/parameter_worker_end.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

const Algorithm& AlgorithmOf(const Plan& plan) {
  for (const auto each : kAlgorithms) {
    if (each().AskedBy(plan) != nullptr) return each();
  }
  for (const auto each : kAlgorithms) {
    if (each().Suits(plan)) return each();
  }
  return TheOnly<AlgorithmWith<ParameterWorkerEnd, ParameterShardEnd>>();
}

const Algorithm& AlgorithmOf(const Plan& plan, uint32_t number) {
  if (!plan.tensors[number].is_parameter()) return BufferAlgorithm();
  for (const auto each : kAlgorithms) {
    if (each().Takes(plan.tensors[number])) return each();
  }
  return AlgorithmOf(plan);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Plan>> MakePlan(proto::JobSpec spec, double max_shard_bytes) {
  GRADWIRE_ASSIGN_OR_RETURN(Plan plan, Plan::Draft(std::move(spec), max_shard_bytes));
  const Algorithm& chosen = AlgorithmOf(plan);
  GRADWIRE_RETURN_IF_ERROR(chosen.Adapt(plan));
  for (const auto each : kAlgorithms) {
    if (const char* setting = each().AskedBy(plan); setting != nullptr && &each() != &chosen)
      return Invalid(setting, " cannot be combined with ", chosen.AskedBy(plan));
  }
  for (uint32_t number = 0; number < plan.tensors.size(); ++number) {
    const Plan::Tensor& tensor = plan.tensors[number];
    GRADWIRE_RETURN_IF_ERROR(AboutParameter(tensor.name, AlgorithmOf(plan, number).Check(tensor)));
  }
  return std::make_shared<const Plan>(std::move(plan));
}

absl::StatusOr<std::shared_ptr<const Plan>> PlanChoice(const Plan& open, absl::string_view choice) {
  GRADWIRE_ASSIGN_OR_RETURN(const Compression compression, Compression::Parse(choice));
  if (compression.automatic) return Invalid("auto is no choice");
  proto::JobSpec spec = open.spec;
  spec.set_compression(compression.Spec());
  spec.set_local_steps(compression.every);
  return MakePlan(std::move(spec));
}

bool CanTakeOver(const Plan& open, const Plan& chosen) {
  for (uint32_t number = 0; number < open.tensors.size(); ++number) {
    if (&AlgorithmOf(open, number) != &AlgorithmOf(chosen, number) ||
        open.tensors[number].rule.rank != chosen.tensors[number].rule.rank)
      return false;
  }
  return !chosen.compression.overlap;
}

std::unique_ptr<WorkerEnd> NewWorkerEnd(const Plan& plan, uint32_t number) {
  return AlgorithmOf(plan, number).NewWorkerEnd(plan, number);
}

std::unique_ptr<ShardEnd> NewShardEnd(const Plan& plan, uint32_t number) {
  return AlgorithmOf(plan, number).NewShardEnd(plan, number);
}

}  // namespace gradwire
