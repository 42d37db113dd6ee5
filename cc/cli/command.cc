#include "cc/cli/command.h"

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cc/base/errors.h"

namespace gradwire {
namespace {

std::string Overview(absl::Span<const Command> commands) {
  std::string text = "Usage: gradwire COMMAND [ARGUMENTS]\n\n";
  for (const Command& each : commands)
    absl::StrAppendFormat(&text, "  %-9s %s\n", each.name, each.summary);
  return absl::StrCat(text, "\nExample:\n  gradwire ", commands.front().name, " --help\n");
}

std::string Usage(const Command& command) {
  return absl::StrCat("Usage: gradwire ", command.name, " ", command.synopsis, "\n");
}

std::string Help(const Command& command) {
  return absl::StrCat(Usage(command), "\n", command.description, "\n\n",
                      DescribeFlags(command.flags), command.flags.empty() ? "" : "\n",
                      command.examples.size() > 1 ? "Examples" : "Example", ":\n  ",
                      absl::StrJoin(command.examples, "\n  "), "\n");
}

int Misused(const Command& command, const absl::Status& why) {
  std::cerr << "gradwire " << command.name << ": " << why.message() << '\n'
            << Usage(command) << "See gradwire " << command.name << " --help.\n";
  return kMisused;
}

int Run(const Command& command, absl::Span<const absl::string_view> words) {
  const absl::StatusOr<Arguments> arguments = Arguments::Parse(command.flags, words);
  if (!arguments.ok()) return Misused(command, arguments.status());
  if (arguments->wants_help()) {
    std::cout << Help(command);
    return 0;
  }
  const absl::StatusOr<Command::Action> action =
      CatchAsStatus([&] { return command.prepare(*arguments); });
  if (!action.ok()) return Misused(command, action.status());
  const absl::StatusOr<int> status = CatchAsStatus([&] {
    // Under `bazel run`, paths are relative to where the user typed it.
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
    if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY"))
      std::filesystem::current_path(folder);
    return (*action)();
  });
  if (!status.ok()) std::cerr << "gradwire: " << status.status().message() << '\n';
  return status.value_or(kFailed);
}

}  // namespace

int RunCommand(absl::Span<const Command> commands, absl::Span<const absl::string_view> words) {
  if (words.empty()) {
    std::cerr << Overview(commands);
    return kMisused;
  }
  const bool wants_help = words[0] == "help" || words[0] == "--help" || words[0] == "-h";
  if (wants_help) words.remove_prefix(1);
  if (words.empty()) {
    std::cout << Overview(commands);
    return 0;
  }
  for (const Command& command : commands) {
    if (command.name != words[0]) continue;
    return wants_help ? Run(command, {"--help"}) : Run(command, words.subspan(1));
  }
  std::cerr << "gradwire: there is no command " << Quoted(words[0]) << '\n' << Overview(commands);
  return kMisused;
}

}  // namespace gradwire
