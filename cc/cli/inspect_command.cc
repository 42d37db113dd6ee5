#include <array>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cc/base/atomic_file.h"
#include "cc/base/errors.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint_files.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/checkpoint/serving.h"
#include "cc/cli/commands.h"
#include "cc/tensor/safetensors.h"
#include "cc/tensor/tensor_file.h"
#include "proto/inspect.pb.h"

namespace gradwire {
namespace {

constexpr const char* kCheckpoint = "checkpoint";
constexpr const char* kTensorFile = "tensor file";
constexpr const char* kSafetensors = "safetensors";

absl::Status AddTensors(const absl::StatusOr<std::vector<TensorInfo>>& scanned,
                        const std::string& part, proto::Inspection& to) {
  GRADWIRE_RETURN_IF_ERROR(scanned.status());
  for (const TensorInfo& info : *scanned) {
    proto::Inspection::Tensor& tensor = *to.add_tensors();
    tensor.set_part(part);
    tensor.set_name(info.name);
    tensor.set_type(info.type);
    tensor.mutable_shape()->Add(info.shape.begin(), info.shape.end());
    tensor.set_bytes(info.bytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<proto::Inspection> InspectCheckpoint(const std::string& path) {
  proto::Inspection result;
  result.set_kind(kCheckpoint);
  result.set_path(path);
  const auto scan = [&](const std::string& part, ByteSource& source) {
    return AddTensors(ScanTensorFile(source, kOnlyTheFileLimits), part, result);
  };
  GRADWIRE_ASSIGN_OR_RETURN(*result.mutable_run(),
                            VisitCheckpoint(FileSystem::Posix(), path, scan));
  GRADWIRE_RETURN_IF_ERROR(VerifyRows(FileSystem::Posix(), path));
  return result;
}

absl::StatusOr<proto::Inspection> InspectRun(const std::vector<std::string>& paths) {
  proto::Inspection result;
  std::string problems;
  for (const std::string& path : paths) {
    const absl::StatusOr<proto::Inspection> one = InspectCheckpoint(path);
    if (one.ok() && !result.has_run()) result.MergeFrom(*one);
    proto::Inspection::Checked& checked = *result.add_checkpoints();
    checked.set_path(path);
    checked.set_error(one.status().message());
    absl::StrAppend(&problems, "\n  ", checked.error());
  }
  if (!result.has_run())
    return absl::DataLossError(absl::StrCat("no checkpoint is good:", problems));
  return result;
}

absl::StatusOr<proto::Inspection> InspectFile(const std::string& path) {
  std::array<char, 8> start{};
  GRADWIRE_ASSIGN_OR_RETURN(auto file, FileSystem::Posix().Open(path));
  GRADWIRE_ASSIGN_OR_RETURN(const size_t read, file->Read(start.data(), start.size()));
  const bool is_tensor_file = IsTensorFile({start.data(), read});
  GRADWIRE_ASSIGN_OR_RETURN(file, FileSystem::Posix().Open(path));

  proto::Inspection result;
  result.set_kind(is_tensor_file ? kTensorFile : kSafetensors);
  result.set_path(path);
  GRADWIRE_RETURN_IF_ERROR(Annotate(
      is_tensor_file ? path : absl::StrCat(path, " is not a tensor file, nor good as safetensors"),
      AddTensors((is_tensor_file ? ScanTensorFile : ScanSafetensors)(*file, kOnlyTheFileLimits), "",
                 result)));
  return result;
}

// Verifies a run's folder, a checkpoint, a tensor file or a safetensors file, in
// little memory, and says what it holds. A run's folder is an error only if none
// of its checkpoints is good.
absl::StatusOr<proto::Inspection> Inspect(const std::string& path) {
  const absl::StatusOr<std::vector<std::string>> names = FileSystem::Posix().List(path);
  if (!names.ok()) {
    const std::filesystem::path file(path);
    if (file.filename() != kManifestFile) return InspectFile(path);
    return InspectCheckpoint(file.has_parent_path() ? file.parent_path() : ".");
  }
  if (absl::c_linear_search(*names, kManifestFile)) return InspectCheckpoint(path);
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                            ListCheckpoints(FileSystem::Posix(), path));
  if (paths.empty())
    return absl::NotFoundError(absl::StrCat(path, " holds no checkpoints, and no manifest"));
  return InspectRun(paths);
}

// Atomically writes the weights and buffers of what was inspected to `to`, as
// safetensors.
absl::Status Export(const proto::Inspection& inspection, const std::string& to,
                    const WeightChoice& choice) {
  if (inspection.kind() == kCheckpoint) return ExportWeights(inspection.path(), to, choice);
  if (choice.ema || choice.module_names || !choice.prefix.empty())
    return Invalid("--ema, --module_names and --prefix are for checkpoints, and this is a file");
  GRADWIRE_ASSIGN_OR_RETURN(const auto source, FileSystem::Posix().Open(inspection.path()));
  GRADWIRE_ASSIGN_OR_RETURN(const TensorMap weights,
                            (inspection.kind() == kSafetensors ? ReadSafetensors : ReadTensorFile)(
                                *source, kOnlyTheFileLimits));
  return WriteAtomically(FileSystem::Posix(), to,
                         [&](ByteSink& sink) { return WriteSafetensors(weights, sink); });
}

// Returns a table for people, with control characters escaped.
std::string FormatInspection(const proto::Inspection& inspection) {
  const auto text = [](absl::string_view raw) { return absl::Utf8SafeCHexEscape(raw); };
  std::string out;
  for (const proto::Inspection::Checked& each : inspection.checkpoints()) {
    absl::StrAppend(&out, text(each.path()),
                    each.error().empty() ? ": good" : ": BAD: ", text(each.error()), "\n");
  }
  absl::StrAppend(&out, out.empty() ? "" : "\n", text(inspection.path()), ": ", inspection.kind(),
                  ", verified\n");
  if (inspection.has_run()) {
    const proto::RunState& run = inspection.run();
    absl::StrAppend(&out, "step ", run.step(), ", with ", run.skipped_steps(), " skipped\n");
    absl::StrAppend(&out, "optimizer: ", run.optimizer().ShortDebugString(), "\n");
    for (const proto::OptimizerGroup& group : run.groups()) {
      absl::StrAppend(&out, "optimizer of ", group.parameters_size(),
                      " parameters: ", group.optimizer().ShortDebugString(), "\n");
    }
    for (const proto::TableState& table : run.tables()) {
      absl::StrAppend(&out, "table ", text(table.parameter()), ": ", table.rows(), " rows of ",
                      table.spec().width(), ", and ", table.counted(), " ids that wait\n");
    }
    if (run.has_metric()) absl::StrAppend(&out, "metric: ", run.metric(), "\n");
    for (const proto::DataPosition& data : run.data()) {
      if (data.batches().empty()) continue;
      absl::StrAppend(&out, "data: ", data.batches_size() - 1, " epochs and ",
                      *data.batches().rbegin(), " batches\n");
    }
  }
  absl::StrAppend(&out, "\n");
  uint64_t total = 0;
  for (const proto::Inspection::Tensor& tensor : inspection.tensors()) {
    if (!tensor.part().empty()) absl::StrAppendFormat(&out, "%-10s ", tensor.part());
    absl::StrAppendFormat(&out, "%-9s %-20s %12d  %s\n", tensor.type(),
                          absl::StrCat("[", absl::StrJoin(tensor.shape(), ", "), "]"),
                          tensor.bytes(), text(tensor.name()));
    total += tensor.bytes();
  }
  absl::StrAppend(&out, inspection.tensors_size(), " tensors, ", total, " bytes\n");
  return out;
}

absl::StatusOr<int> Run(const std::string& path, const Arguments& arguments) {
  const std::string export_to(arguments.Text("export_weights"));
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Inspection inspection, Inspect(path));
  GRADWIRE_ASSIGN_OR_RETURN(const std::string text, arguments.Has("json")
                                                        ? ToJsonLine(inspection)
                                                        : FormatInspection(inspection));
  std::cout << text;
  const WeightChoice choice{arguments.Has("ema"), std::string(arguments.Text("prefix")),
                            arguments.Has("module_names")};
  if (!export_to.empty()) GRADWIRE_RETURN_IF_ERROR(Export(inspection, export_to, choice));
  const bool all_good = absl::c_all_of(inspection.checkpoints(),
                                       [](const auto& each) { return each.error().empty(); });
  if (!all_good) return absl::DataLossError("some checkpoints cannot be read");
  return 0;
}

absl::StatusOr<Command::Action> Prepare(const Arguments& arguments) {
  if (arguments.positional().size() != 1)
    return Invalid("it takes one path, and got ", arguments.positional().size());
  for (const char* option : {"ema", "module_names", "prefix"}) {
    if (arguments.Has(option) && !arguments.Has("export_weights"))
      return Invalid("--", option, " needs --export_weights");
  }
  return [=] { return Run(arguments.positional()[0], arguments); };
}

}  // namespace

Command InspectCommand() {
  return {"inspect",
          "Verifies checkpoints and tensor files, and lists what they hold.",
          "PATH [--json] [--export_weights FILE [--ema] [--module_names] [--prefix TEXT]]",
          "Verifies a run's checkpoint folder, one checkpoint, a tensor file or a safetensors\n"
          "file, and lists what it holds. The exit status is 1 if anything is damaged.",
          {{"json", "", "Prints one line of JSON, as proto/inspect.proto describes."},
           {"export_weights", "FILE",
            "Writes the weights and buffers to FILE as safetensors. From a run's folder they are "
            "those of the newest good checkpoint."},
           {"ema", "", "Exports the moving averages of the weights."},
           {"module_names", "", "Exports a TorchScript module under its own names, without DJL's."},
           {"prefix", "TEXT", "Exports only the names that start with TEXT, and leaves that out."}},
          {"gradwire inspect ckpt --export_weights model.safetensors"},
          Prepare};
}

}  // namespace gradwire
