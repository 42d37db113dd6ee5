#include "cc/worker/model_state.h"

#include <ATen/core/Tensor.h>
#include <google/protobuf/util/message_differencer.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/state_names.h"
#include "cc/local/model_ties.h"
#include "cc/local/replicas.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/optimizer_proto.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/tensor_layout.h"
#include "cc/worker/optimizer_groups.h"
#include "proto/optimizer.pb.h"

namespace gradwire {
namespace {

constexpr size_t kDifferencesShown = 5;

TensorMap PartOf(const Checkpoint& checkpoint, const char* name) {
  const auto found = checkpoint.parts.find(name);
  return found == checkpoint.parts.end() ? TensorMap() : found->second;
}

absl::Status CheckSameModel(TensorMap saved, const proto::RunState& run, ModelSpan model) {
  std::vector<std::string> differences;
  for (const auto& [name, replicas, id, is_buffer] : model) {
    const auto found = saved.extract(name);
    if (is_buffer && (found.empty() ? replicas[0].numel() == 0
                                    : absl::c_linear_search(run.reshaped_buffers(), name)))
      continue;
    if (found.empty()) {
      differences.push_back(absl::StrCat("\"", name, "\" is not in the checkpoint"));
    } else if (Describe(found.mapped()) != Describe(replicas[0])) {
      differences.push_back(absl::StrCat("\"", name, "\" is ", Describe(replicas[0]), " here and ",
                                         Describe(found.mapped()), " there"));
    }
  }
  for (const auto& [name, tensor] : saved)
    differences.push_back(absl::StrCat("\"", name, "\" is only in the checkpoint"));
  if (differences.empty()) return absl::OkStatus();
  if (const size_t count = differences.size(); count > kDifferencesShown) {
    differences.resize(kDifferencesShown);
    differences.push_back(absl::StrCat("and ", count - kDifferencesShown, " more"));
  }
  return absl::FailedPreconditionError(
      absl::StrCat("it was made for another model: ", absl::StrJoin(differences, "; "),
                   ". Give this model a folder of its own"));
}

absl::Status CheckSameOptimizer(const proto::OptimizerSpec& saved,
                                const proto::OptimizerSpec& ours) {
  std::string report;
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.ReportDifferencesToString(&report);
    if (differencer.Compare(saved, ours)) return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrCat("it was made with other settings of the optimizer (",
                   absl::StrReplaceAll(absl::StripAsciiWhitespace(report), {{"\n", "; "}}),
                   "). To go on with the new ones, allow a change of optimizer in the options"));
}

// Only a tie's owner has the weights that a job's shards held. Buffers come first, so that one
// which starts as a view of a parameter, and did not stay so, is the one to get new memory.
std::vector<Assignment> Assignments(const TensorMap& saved, const proto::RunState& run,
                                    ModelSpan model) {
  const ModelTies ties = FindTies(model);
  std::vector<Assignment> assignments;
  for (const bool parameters : {false, true}) {
    for (const ModelTensor& each : model) {
      if (each.is_parameter() != parameters) continue;
      const auto tie = ties.find(each.name);
      const bool tied =
          tie != ties.end() && (parameters || absl::c_linear_search(run.views(), each.name));
      const auto value = saved.find(tied ? tie->second.value_or("") : each.name);
      if (value == saved.end()) continue;
      for (const at::Tensor& replica : each.replicas)
        assignments.push_back({replica, value->second});
    }
  }
  return assignments;
}

// Returns what a parameter can go on with. Moments belong to their algorithm, and an average to
// none.
absl::StatusOr<TensorMap> StateToKeep(TensorMap state, const proto::OptimizerSpec& saved,
                                      const Optimizer& ours, bool allow_change) {
  if (!allow_change) GRADWIRE_RETURN_IF_ERROR(CheckSameOptimizer(saved, OptimizerToProto(ours)));
  GRADWIRE_ASSIGN_OR_RETURN(const Optimizer old, OptimizerFromProto(saved));
  if (old.algorithm.index() == ours.algorithm.index() && old.State() == ours.State()) return state;
  TensorMap average;
  average.insert(state.extract(kEmaState));
  return average;
}

absl::Status RestoreModel(const Checkpoint& checkpoint, ModelSpan model, FusedShard& shard,
                          bool allow_optimizer_change) {
  const TensorMap saved = PartOf(checkpoint, kModelPart);
  GRADWIRE_RETURN_IF_ERROR(CheckSameModel(saved, checkpoint.run, model));
  if (!allow_optimizer_change) {
    GRADWIRE_RETURN_IF_ERROR(
        CheckSameOptimizer(checkpoint.run.optimizer(), OptimizerToProto(shard.optimizer())));
  }
  const SavedOptimizers optimizers(checkpoint.run);
  std::map<std::string, TensorMap> state = ByParameter(PartOf(checkpoint, kOptimizerPart));
  for (const auto& [name, replicas, id, is_buffer] : model) {
    if (!id) continue;
    absl::StatusOr<TensorMap> kept = StateToKeep(std::move(state[name]), optimizers.Of(name),
                                                 shard.OptimizerOf(*id), allow_optimizer_change);
    if (!kept.ok()) return AboutParameter(name, kept.status());
    GRADWIRE_RETURN_IF_ERROR(AboutParameter(name, shard.CheckState(*id, replicas[0], *kept)));
    state[name] = *std::move(kept);
  }
  AssignAll(Assignments(saved, checkpoint.run, model));
  for (const ModelTensor& each : model) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it is checked on this line.
    if (each.id) shard.SetState(*each.id, each.replicas[0], state[each.name]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckStorable(ModelSpan model) {
  for (const ModelTensor& each : model) {
    GRADWIRE_RETURN_IF_ERROR(AboutTensor(each.name, CheckTensorName(each.name)));
    GRADWIRE_RETURN_IF_ERROR(AboutTensor(each.name, LayoutOf(each.replicas[0]).status()));
  }
  return absl::OkStatus();
}

std::set<std::string> NotFiniteAlready(ModelSpan model) {
  std::set<std::string> names;
  for (const ModelTensor& each : model) {
    if (!each.is_buffer && !each.trains() && !IsFinite(each.replicas[0])) names.insert(each.name);
  }
  return names;
}

bool AnyHasGradient(ModelSpan model) {
  return absl::c_any_of(model, [](const ModelTensor& each) {
    return HasGradient(each.replicas[0], /*other_than_zeros=*/true);
  });
}

void CaptureModel(ModelSpan model, FusedShard& shard, const StepBoundary& boundary,
                  Checkpoint& checkpoint) {
  *checkpoint.run.mutable_optimizer() = OptimizerToProto(shard.optimizer());
  *checkpoint.run.mutable_groups() = GroupsOf(model, shard);
  checkpoint.parts[kRandomPart] = boundary.random();
  TensorMap& tensors = checkpoint.parts[kModelPart];
  TensorMap& state = checkpoint.parts[kOptimizerPart];
  const ModelTies ties = FindTies(model);
  for (const ModelTensor& each : model) {
    tensors[each.name] = boundary.AsMarked(each);
    if (boundary.IsSound(each)) checkpoint.may_be_infinite.insert(each.name);
    if (boundary.WasReshaped(each)) checkpoint.run.add_reshaped_buffers(each.name);
    if (!each.is_parameter() && ties.count(each.name) > 0) checkpoint.run.add_views(each.name);
    if (const auto tie = ties.find(each.name); tie == ties.end()) {
      if (each.is_parameter() && !each.trains()) checkpoint.frozen.insert(each.name);
    } else if (const std::optional<std::string>& owner = tie->second;
               owner && each.is_parameter()) {
      (*checkpoint.run.mutable_ties())[each.name] = *owner;
    }
    if (!each.id) continue;
    for (const auto& [kind, tensor] : shard.GetState(*each.id))
      state[absl::StrCat(each.name, "/", kind)] = tensor;
  }
}

absl::Status ResumeModel(const Checkpoint& checkpoint, ModelSpan model, FusedShard& shard,
                         const CheckpointOptions& options, bool too_late) {
  const std::string context =
      absl::StrCat("cannot resume from step ", checkpoint.run.step(), " in ", options.folder);
  if (too_late) {
    return absl::FailedPreconditionError(
        absl::StrCat(context,
                     " once training has begun. First call Trainer.initialize or "
                     "BlockOptimizer.resume in Java, or Resume in C++"));
  }
  return Annotate(context, RestoreModel(checkpoint, model, shard, options.allow_optimizer_change));
}

std::string FlattenedWarning(const proto::RunState& run) {
  return absl::StrCat("The checkpoint of step ", run.step(), " is from ", run.exchange().workers(),
                      " workers, and they or their settings have changed. The weights and the "
                      "optimizer carry over, "
                      "and memories and residuals start again.");
}

TensorMap CaptureExchange(Exchange& exchange, ModelSpan model, const Checkpoint& checkpoint) {
  const TensorMap& own = checkpoint.parts.at(kModelPart);
  TensorMap states;
  const auto add = [&](const std::string& name, const TensorMap& of_tensor) {
    for (const auto& [kind, tensor] : of_tensor) states[absl::StrCat(name, "/", kind)] = tensor;
  };
  for (uint32_t number = 0; number < exchange.bound().size(); ++number) {
    const std::string& name = exchange.bound()[number].name;
    add(name, exchange.end(number).Save(own.at(name)));
  }
  for (const ModelTensor& each : model) {
    if (!each.is_parameter() && !absl::c_linear_search(checkpoint.run.views(), each.name))
      add(each.name, {{kOwnState, own.at(each.name)}});
  }
  return states;
}

absl::Status RestoreExchange(Exchange& exchange, ModelSpan model, const TensorMap& states) {
  std::map<std::string, TensorMap> by_name = ByParameter(states);
  std::vector<Assignment> assignments;
  for (const ModelTensor& each : model) {
    if (each.is_parameter()) continue;
    // In the format's first checkpoints, a buffer's own value is called a replica too.
    for (const char* kind : {kOwnState, kReplicaState}) {
      const auto own = by_name[each.name].extract(kind);
      if (!own) continue;
      for (const at::Tensor& replica : each.replicas)
        assignments.push_back({replica, own.mapped()});
    }
  }
  AssignAll(assignments);
  for (uint32_t number = 0; number < exchange.bound().size(); ++number) {
    GRADWIRE_RETURN_IF_ERROR(
        exchange.end(number).Restore(std::move(by_name[exchange.bound()[number].name])));
  }
  return absl::OkStatus();
}

}  // namespace gradwire
