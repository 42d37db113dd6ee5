// The `gradwire` program.

#include <google/protobuf/util/json_util.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/cli/inspection.h"

ABSL_FLAG(bool, json, false, "Prints one line of JSON.");
ABSL_FLAG(std::string, export_weights, "", "Writes the weights to this safetensors file.");

namespace gradwire {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

constexpr absl::string_view kUsage =
    R"(Usage: gradwire inspect PATH [--json] [--export_weights FILE]

Verifies a run's checkpoint folder, one checkpoint, a tensor file or a safetensors
file, and lists what it holds. The exit status is 1 if anything is damaged.

  --json                  Prints one line of JSON, as proto/inspect.proto describes.
  --export_weights FILE   Writes the weights and buffers to FILE as safetensors. From
                          a run's folder they are those of the newest good checkpoint.

Example:
  gradwire inspect ckpt --export_weights model.safetensors
)";

absl::Status RunInspect(const std::string& path) {
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Inspection inspection, Inspect(FileSystem::Posix(), path));
  if (absl::GetFlag(FLAGS_json)) {
    google::protobuf::util::JsonPrintOptions options;
    options.preserve_proto_field_names = true;
    options.always_print_fields_with_no_presence = true;
    options.unquote_int64_if_possible = true;
    std::string json;
    GRADWIRE_RETURN_IF_ERROR(
        google::protobuf::util::MessageToJsonString(inspection, &json, options));
    std::cout << json << '\n';
  } else {
    std::cout << FormatInspection(inspection);
  }
  if (const std::string to = absl::GetFlag(FLAGS_export_weights); !to.empty()) {
    GRADWIRE_RETURN_IF_ERROR(ExportWeights(FileSystem::Posix(), inspection, to));
  }
  const bool all_good = absl::c_all_of(inspection.checkpoints(),
                                       [](const auto& each) { return each.error().empty(); });
  return all_good ? absl::OkStatus() : absl::DataLossError("some checkpoints cannot be read");
}

int Main(int argc, char** argv) {
  const std::vector<absl::string_view> words(argv + 1, argv + argc);
  if (absl::c_linear_search(words, "--help") || absl::c_linear_search(words, "-h")) {
    std::cout << kUsage;
    return 0;
  }
  std::vector<char*> positional;
  std::vector<absl::UnrecognizedFlag> unknown;
  absl::ParseAbseilFlagsOnly(argc, argv, positional, unknown);
  absl::ReportUnrecognizedFlags(unknown);
  if (!unknown.empty() || positional.size() != 3 || absl::string_view(positional[1]) != "inspect") {
    std::cerr << kUsage;
    return kMisused;
  }
  const absl::Status status = CatchAsStatus([&] {
    // Under `bazel run`, paths are relative to where the user typed it.
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
    if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY"))
      std::filesystem::current_path(folder);
    return RunInspect(positional[2]);
  });
  if (!status.ok()) std::cerr << "gradwire: " << status.message() << '\n';
  return status.ok() ? 0 : kFailed;
}

}  // namespace
}  // namespace gradwire

int main(int argc, char** argv) { return gradwire::Main(argc, argv); }
