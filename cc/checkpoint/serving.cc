#include "cc/checkpoint/serving.h"

#include <limits>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "cc/base/atomic_file.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint_files.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/checkpoint/flattener.h"
#include "cc/checkpoint/state_names.h"
#include "cc/optim/optimizer.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/safetensors.h"
#include "cc/tensor/tensor_file.h"

namespace gradwire {
namespace {

FileSystem& Files() { return FileSystem::Posix(); }

absl::StatusOr<Checkpoint> ReadFlat(const std::string& path, bool needs_optimizer) {
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Manifest manifest, ReadManifest(Files(), path));
  Flattener flattener(manifest.run(), /*rank=*/0);
  const auto read = [&](const std::string& part, ByteSource& source) -> absl::Status {
    if (part == kOptimizerPart && !needs_optimizer) return absl::OkStatus();
    GRADWIRE_ASSIGN_OR_RETURN(TensorMap tensors, ReadTensorFile(source, kOnlyTheFileLimits));
    return flattener.Add(part, std::move(tensors));
  };
  GRADWIRE_RETURN_IF_ERROR(VisitCheckpoint(Files(), path, read).status());
  return std::move(flattener).Finish();
}

// NOLINTNEXTLINE(misc-no-recursion): once for each checkpoint that the run replaces meanwhile.
absl::StatusOr<Checkpoint> ReadNewest(const std::string& path, bool needs_optimizer) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> names, Files().List(path));
  if (absl::c_linear_search(names, kManifestFile)) return ReadFlat(path, needs_optimizer);
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> paths, ListCheckpoints(Files(), path));
  if (paths.empty()) return absl::NotFoundError(absl::StrCat(path, " holds no checkpoints"));
  std::string problems;
  for (const std::string& each : paths) {
    absl::StatusOr<Checkpoint> checkpoint = ReadFlat(each, needs_optimizer);
    if (checkpoint.ok() || !IsDamage(checkpoint.status())) return checkpoint;
    const auto now = ListCheckpoints(Files(), path);
    if (now.ok() && !absl::c_linear_search(*now, each)) return ReadNewest(path, needs_optimizer);
    Env::System().Warn(DamagedWarning(each, checkpoint.status()));
    absl::StrAppend(&problems, "\n  ", checkpoint.status().message());
  }
  return absl::DataLossError(absl::StrCat("no checkpoint in ", path, " is good:", problems));
}

bool KeepsEma(const proto::RunState& run) {
  return run.optimizer().has_ema_decay() || absl::c_any_of(run.groups(), [](const auto& group) {
           return group.optimizer().has_ema_decay();
         });
}

TensorMap WeightsOf(Checkpoint checkpoint, bool ema) {
  TensorMap weights = std::move(checkpoint.parts[kModelPart]);
  const TensorMap& state = checkpoint.parts[kOptimizerPart];
  for (auto& [name, weight] : weights) {
    const auto average = ema ? state.find(absl::StrCat(name, "/", kEmaState)) : state.end();
    if (average != state.end()) weight = average->second.to(weight.scalar_type());
  }
  for (const auto& [name, owner] : checkpoint.run.ties()) {
    if (weights.count(owner) > 0) weights[name] = weights[owner];
  }
  return weights;
}

absl::StatusOr<TensorMap> Renamed(const TensorMap& weights, const WeightChoice& choice) {
  constexpr absl::string_view kModule = "PtSymbolBlock_";
  TensorMap renamed;
  for (const auto& [stored, weight] : weights) {
    absl::string_view name = stored;
    // The prefix may be of the whole name, or of the module's own.
    const bool chosen = absl::ConsumePrefix(&name, choice.prefix);
    if (const size_t at = name.find(kModule); choice.module_names && at != absl::string_view::npos)
      name.remove_prefix(at + kModule.size());
    if (!chosen && !absl::ConsumePrefix(&name, choice.prefix)) continue;
    if (!renamed.emplace(name, weight).second)
      return Invalid("two of its modules have a tensor ", Quoted(name), ". Choose one by a prefix");
  }
  if (!renamed.empty() || weights.empty()) return renamed;
  return Invalid("no name starts with ", Quoted(choice.prefix), ". One is ",
                 Quoted(weights.begin()->first));
}

absl::StatusOr<std::vector<std::pair<int64_t, std::string>>> ListSteps(const std::string& folder) {
  GRADWIRE_ASSIGN_OR_RETURN(std::vector<std::string> paths, ListCheckpoints(Files(), folder));
  if (const auto best = ListCheckpoints(Files(), BestFolder(folder)); best.ok() && !best->empty())
    paths.push_back(best->front());
  std::vector<std::pair<int64_t, std::string>> steps;
  for (std::string& path : paths) {
    if (const auto manifest = ReadManifest(Files(), path); manifest.ok())
      steps.emplace_back(manifest->run().step(), std::move(path));
  }
  return steps;
}

}  // namespace

absl::StatusOr<TensorMap> ReadWeights(const std::string& path, const WeightChoice& choice) {
  return CatchAsStatus([&]() -> absl::StatusOr<TensorMap> {
    GRADWIRE_ASSIGN_OR_RETURN(Checkpoint checkpoint, ReadNewest(path, choice.ema));
    if (choice.ema && !KeepsEma(checkpoint.run))
      return absl::FailedPreconditionError(absl::StrCat(path, " has no average of the weights"));
    absl::StatusOr<TensorMap> weights =
        Renamed(WeightsOf(std::move(checkpoint), choice.ema), choice);
    if (!weights.ok()) return Annotate(path, weights.status());
    return weights;
  });
}

absl::Status ExportWeights(const std::string& path, const std::string& file,
                           const WeightChoice& choice) {
  GRADWIRE_ASSIGN_OR_RETURN(const TensorMap weights, ReadWeights(path, choice));
  return WriteAtomically(Files(), file,
                         [&](ByteSink& sink) { return WriteSafetensors(weights, sink); });
}

absl::Status AssignWeights(const TensorMap& weights, const TensorMap& parameters,
                           const TensorMap& buffers) {
  std::vector<Assignment> assignments;
  // As in a resume, buffers come first.
  for (const TensorMap* tensors : {&buffers, &parameters}) {
    for (const auto& [name, tensor] : *tensors) {
      const auto found = weights.find(name);
      if (found == weights.end() && tensor.numel() == 0) continue;
      if (found == weights.end() ||
          (tensors == &parameters && found->second.sizes() != tensor.sizes())) {
        return absl::FailedPreconditionError(absl::StrCat(
            "the checkpoint was made for another model: ", Quoted(name), " is ", Describe(tensor),
            " here and ", found == weights.end() ? "absent" : Describe(found->second), " there"));
      }
      const bool converts = tensor.is_floating_point() && found->second.is_floating_point();
      assignments.push_back(
          {tensor, converts ? found->second.to(tensor.scalar_type()) : found->second});
    }
  }
  return CatchAsStatus([&] {
    AssignAll(assignments);
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<int64_t>> CheckpointSteps(const std::string& folder) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto listed, ListSteps(folder));
  std::vector<int64_t> steps;
  for (const auto& [step, path] : listed) {
    if (!absl::c_linear_search(steps, step)) steps.push_back(step);
  }
  return steps;
}

absl::Status GoBack(const std::string& folder, int64_t step) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<int64_t> steps, CheckpointSteps(folder));
  GRADWIRE_ASSIGN_OR_RETURN(
      const auto locked, CheckpointFolder::Open(Files(), folder, std::numeric_limits<int>::max()));
  GRADWIRE_ASSIGN_OR_RETURN(const auto listed, ListSteps(folder));
  for (const auto& [each, path] : listed) {
    if (each == step) return locked->AddCopy(path);
  }
  return absl::NotFoundError(absl::StrCat(folder, " has no checkpoint of step ", step,
                                          ". Its steps are: ", absl::StrJoin(steps, ", ")));
}

}  // namespace gradwire
