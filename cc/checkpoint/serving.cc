#include "cc/checkpoint/serving.h"

#include <limits>
#include <map>
#include <optional>
#include <tuple>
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
#include "cc/checkpoint/row_files.h"
#include "cc/checkpoint/state_names.h"
#include "cc/optim/optimizer.h"
#include "cc/table/anchor.h"
#include "cc/table/table_proto.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/safetensors.h"
#include "cc/tensor/tensor_file.h"

namespace gradwire {
namespace {

absl::StatusOr<Checkpoint> ReadFlat(FileSystem& files, const std::string& path,
                                    bool needs_optimizer) {
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Manifest manifest, ReadManifest(files, path));
  Flattener flattener(manifest.run(), /*rank=*/0);
  const auto read = [&](const std::string& part, ByteSource& source) -> absl::Status {
    if (part == kOptimizerPart && !needs_optimizer) return absl::OkStatus();
    GRADWIRE_ASSIGN_OR_RETURN(TensorMap tensors, ReadTensorFile(source, kOnlyTheFileLimits));
    return flattener.Add(part, std::move(tensors));
  };
  GRADWIRE_RETURN_IF_ERROR(VisitCheckpoint(files, path, read).status());
  GRADWIRE_RETURN_IF_ERROR(VerifyRowFiles(files, path, manifest));
  Checkpoint checkpoint = std::move(flattener).Finish();
  checkpoint.path = path;
  return checkpoint;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each checkpoint that the run replaces meanwhile.
absl::StatusOr<Checkpoint> ReadNewest(FileSystem& files, const std::string& path,
                                      bool needs_optimizer) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(path));
  if (absl::c_linear_search(names, kManifestFile)) return ReadFlat(files, path, needs_optimizer);
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> paths, ListCheckpoints(files, path));
  if (paths.empty()) return absl::NotFoundError(absl::StrCat(path, " holds no checkpoints"));
  std::string problems;
  for (const std::string& each : paths) {
    absl::StatusOr<Checkpoint> checkpoint = ReadFlat(files, each, needs_optimizer);
    if (checkpoint.ok() || !IsDamage(checkpoint.status())) return checkpoint;
    const auto now = ListCheckpoints(files, path);
    if (now.ok() && !absl::c_linear_search(*now, each))
      return ReadNewest(files, path, needs_optimizer);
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

// What a WeightChoice has made of a checkpoint.
struct Chosen {
  std::string path;
  TensorMap weights;
  // The name that the checkpoint has for each.
  std::map<std::string, std::string> stored;
  std::map<std::string, proto::TableSpec> tables;
};

absl::Status Rename(const TensorMap& weights, const WeightChoice& choice, Chosen& to) {
  constexpr absl::string_view kModule = "PtSymbolBlock_";
  for (const auto& [stored, weight] : weights) {
    absl::string_view name = stored;
    // The prefix may be of the whole name, or of the module's own.
    const bool chosen = absl::ConsumePrefix(&name, choice.prefix);
    if (const size_t at = name.find(kModule); choice.module_names && at != absl::string_view::npos)
      name.remove_prefix(at + kModule.size());
    if (!chosen && !absl::ConsumePrefix(&name, choice.prefix)) continue;
    if (!to.weights.emplace(name, weight).second)
      return Invalid("two of its modules have a tensor ", Quoted(name), ". Choose one by a prefix");
    to.stored.emplace(name, stored);
  }
  if (!to.weights.empty() || weights.empty()) return absl::OkStatus();
  return Invalid("no name starts with ", Quoted(choice.prefix), ". One is ",
                 Quoted(weights.begin()->first));
}

absl::StatusOr<Chosen> Choose(const std::string& path, const WeightChoice& choice) {
  GRADWIRE_ASSIGN_OR_RETURN(Checkpoint checkpoint, ReadNewest(*choice.files, path, choice.ema));
  if (choice.ema && !KeepsEma(checkpoint.run))
    return absl::FailedPreconditionError(absl::StrCat(path, " has no average of the weights"));
  Chosen chosen{checkpoint.path};
  for (const proto::TableState& table : checkpoint.run.tables())
    chosen.tables[table.parameter()] = table.spec();
  GRADWIRE_RETURN_IF_ERROR(
      Annotate(path, Rename(WeightsOf(std::move(checkpoint), choice.ema), choice, chosen)));
  return chosen;
}

// A run that goes on may remove the checkpoint before `use` has read its rows.
absl::Status WithChosen(const std::string& path, const WeightChoice& choice,
                        absl::FunctionRef<absl::Status(Chosen& chosen)> use) {
  return CatchAsStatus([&]() -> absl::Status {
    for (;;) {
      GRADWIRE_ASSIGN_OR_RETURN(Chosen chosen, Choose(path, choice));
      absl::Status status = use(chosen);
      if (!absl::IsNotFound(status) || choice.files->List(chosen.path).ok()) return status;
    }
  });
}

absl::Status AddRows(FileSystem& files, Chosen& chosen) {
  Tables tables;
  for (const auto& [name, stored] : chosen.stored) {
    if (chosen.tables.count(stored) == 0) continue;
    GRADWIRE_ASSIGN_OR_RETURN(const TableOptions options, TableFromProto(chosen.tables[stored]));
    tables[stored] = std::make_shared<Table>(options);
  }
  GRADWIRE_ASSIGN_OR_RETURN(auto stores, ReadTables(files, chosen.path, tables));
  for (const auto& [name, stored] : chosen.stored) {
    const auto table = tables.extract(stored);
    if (!table) continue;
    table.mapped()->MoveTo({std::move(stores[stored])});
    GRADWIRE_ASSIGN_OR_RETURN(std::tie(chosen.weights[name + ".ids"], chosen.weights[name]),
                              table.mapped()->ToTensors());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Assignment>> Assignments(const TensorMap& weights,
                                                    const TensorMap& parameters,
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
  return assignments;
}

absl::StatusOr<std::vector<std::pair<int64_t, std::string>>> ListSteps(FileSystem& files,
                                                                       const std::string& folder) {
  GRADWIRE_ASSIGN_OR_RETURN(std::vector<std::string> paths, ListCheckpoints(files, folder));
  const auto best = ListCheckpoints(files, BestFolder(folder));
  if (IsOutOfReach(best.status())) return best.status();
  if (best.ok() && !best->empty()) paths.push_back(best->front());
  std::vector<std::pair<int64_t, std::string>> steps;
  for (std::string& path : paths) {
    const auto manifest = ReadManifest(files, path);
    if (IsOutOfReach(manifest.status())) return manifest.status();
    if (manifest.ok()) steps.emplace_back(manifest->run().step(), std::move(path));
  }
  return steps;
}

}  // namespace

absl::StatusOr<TensorMap> ReadWeights(const std::string& path, const WeightChoice& choice) {
  TensorMap weights;
  GRADWIRE_RETURN_IF_ERROR(WithChosen(path, choice, [&](Chosen& chosen) {
    absl::Status status = AddRows(*choice.files, chosen);
    weights = std::move(chosen.weights);
    return status;
  }));
  return weights;
}

absl::Status LoadWeights(const std::string& path, const TensorMap& parameters,
                         const TensorMap& buffers, const WeightChoice& choice) {
  return WithChosen(path, choice, [&](const Chosen& chosen) -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(const auto assignments,
                              Assignments(chosen.weights, parameters, buffers));
    Tables tables;
    for (const auto& [name, table] : TablesAmong(parameters))
      tables[chosen.stored.count(name) > 0 ? chosen.stored.at(name) : name] = table;
    GRADWIRE_ASSIGN_OR_RETURN(auto stores, ReadTables(*choice.files, chosen.path, tables));
    for (const auto& [name, table] : tables) GRADWIRE_RETURN_IF_ERROR(table->Replace(stores[name]));
    AssignAll(assignments);
    return absl::OkStatus();
  });
}

absl::Status ExportWeights(const std::string& path, const std::string& file,
                           const WeightChoice& choice) {
  GRADWIRE_ASSIGN_OR_RETURN(const TensorMap weights, ReadWeights(path, choice));
  return WriteAtomically(FileSystem::Posix(), file,
                         [&](ByteSink& sink) { return WriteSafetensors(weights, sink); });
}

absl::StatusOr<std::vector<int64_t>> CheckpointSteps(const std::string& folder, FileSystem& files) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto listed, ListSteps(files, folder));
  std::vector<int64_t> steps;
  for (const auto& [step, path] : listed) {
    if (!absl::c_linear_search(steps, step)) steps.push_back(step);
  }
  return steps;
}

absl::Status GoBack(const std::string& folder, int64_t step, FileSystem& files) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<int64_t> steps, CheckpointSteps(folder, files));
  GRADWIRE_ASSIGN_OR_RETURN(const auto locked,
                            CheckpointFolder::Open(files, folder, std::numeric_limits<int>::max()));
  GRADWIRE_ASSIGN_OR_RETURN(const auto listed, ListSteps(files, folder));
  for (const auto& [each, path] : listed) {
    if (each == step) return locked->AddCopy(path);
  }
  return absl::NotFoundError(absl::StrCat(folder, " has no checkpoint of step ", step,
                                          ". Its steps are: ", absl::StrJoin(steps, ", ")));
}

}  // namespace gradwire
