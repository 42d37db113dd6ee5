#include <iostream>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/status/statusor.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/cli/commands.h"
#include "cc/cli/inspection.h"
#include "cc/cli/json.h"

namespace gradwire {
namespace {

absl::StatusOr<int> Run(const std::string& path, const Arguments& arguments) {
  const std::string export_to(arguments.Text("export_weights"));
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Inspection inspection, Inspect(FileSystem::Posix(), path));
  GRADWIRE_ASSIGN_OR_RETURN(const std::string text, arguments.Has("json")
                                                        ? ToJsonLine(inspection)
                                                        : FormatInspection(inspection));
  std::cout << text;
  if (!export_to.empty())
    GRADWIRE_RETURN_IF_ERROR(ExportWeights(FileSystem::Posix(), inspection, export_to));
  const bool all_good = absl::c_all_of(inspection.checkpoints(),
                                       [](const auto& each) { return each.error().empty(); });
  if (!all_good) return absl::DataLossError("some checkpoints cannot be read");
  return 0;
}

absl::StatusOr<Command::Action> Prepare(const Arguments& arguments) {
  if (arguments.positional().size() != 1)
    return Invalid("it takes one path, and got ", arguments.positional().size());
  return [=] { return Run(arguments.positional()[0], arguments); };
}

}  // namespace

Command InspectCommand() {
  return {"inspect",
          "Verifies checkpoints and tensor files, and lists what they hold.",
          "PATH [--json] [--export_weights FILE]",
          "Verifies a run's checkpoint folder, one checkpoint, a tensor file or a safetensors\n"
          "file, and lists what it holds. The exit status is 1 if anything is damaged.",
          {{"json", "", "Prints one line of JSON, as proto/inspect.proto describes."},
           {"export_weights", "FILE",
            "Writes the weights and buffers to FILE as safetensors. From a run's folder they are "
            "those of the newest good checkpoint."}},
          {"gradwire inspect ckpt --export_weights model.safetensors"},
          Prepare};
}

}  // namespace gradwire
