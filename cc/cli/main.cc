// The `gradwire` program.

#include <vector>

#include "absl/strings/string_view.h"
#include "cc/cli/command.h"
#include "cc/cli/commands.h"

int main(int argc, char** argv) {
  const std::vector<gradwire::Command> commands = {
      gradwire::LaunchCommand(), gradwire::ServeCommand(),   gradwire::StatusCommand(),
      gradwire::TokenCommand(),  gradwire::InspectCommand(), gradwire::CompareCommand(),
  };
  return gradwire::RunCommand(commands, std::vector<absl::string_view>(argv + 1, argv + argc));
}
