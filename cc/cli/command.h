#ifndef GRADWIRE_CC_CLI_COMMAND_H_
#define GRADWIRE_CC_CLI_COMMAND_H_

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/cli/arguments.h"

namespace gradwire {

// Exit statuses.
inline constexpr int kFailed = 1;
inline constexpr int kMisused = 2;

// A subcommand of the `gradwire` program.
struct Command {
  // Does the work, and returns the exit status. An error is printed, and gives kFailed.
  using Action = std::function<absl::StatusOr<int>()>;

  absl::string_view name;
  // One line, for the list of commands.
  absl::string_view summary;

  // The parts of its help: what follows its name, paragraphs, flags and command lines.
  absl::string_view synopsis;
  absl::string_view description;
  std::vector<Flag> flags;
  std::vector<absl::string_view> examples;

  // Checks the arguments, and touches nothing. An error gives kMisused.
  absl::StatusOr<Action> (*prepare)(const Arguments& arguments);
};

// Runs the one of `commands` that the first of `words` names, or prints help.
// Returns the exit status.
int RunCommand(absl::Span<const Command> commands, absl::Span<const absl::string_view> words);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_COMMAND_H_
