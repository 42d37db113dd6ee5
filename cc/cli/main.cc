// The `gradwire` program.

#include <vector>

#include "absl/strings/string_view.h"
#include "cc/cli/command.h"
#include "cc/cli/compare_command.h"
#include "cc/cli/inspect_command.h"
#include "cc/cli/launch_command.h"
#include "cc/cli/serve_command.h"
#include "cc/cli/status_command.h"
#include "cc/cli/token_command.h"

int main(int argc, char** argv) {
  const std::vector<gradwire::Command> commands = {
      gradwire::LaunchCommand(), gradwire::ServeCommand(),   gradwire::StatusCommand(),
      gradwire::TokenCommand(),  gradwire::InspectCommand(), gradwire::CompareCommand(),
  };
  return gradwire::RunCommand(commands, std::vector<absl::string_view>(argv + 1, argv + argc));
}
